"""After a memory fault, find the tensor whose end the kernel reads past."""

from collections.abc import Sequence
from contextlib import suppress

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import HIGH, NAN
from kernelgate.engine.outcomes import LeftOut


def probe_fences(harness: Harness, others: Sequence[Draw]) -> None:
    """Put one tensor at a time against an unmapped page. The call that faults names it."""
    calls = [(harness.data, NAN), *((other, NAN) for other in others), (harness.data, HIGH)]
    for name, slot in harness.arena.slots.items():
        last = f"its last element is {[size - 1 for size in slot.layout.shape]}"
        label = f"a call that reads past the end of {name} into an unmapped page ({last})"
        arena = harness.arena.twin({name: Placement.FENCED})
        for data, byte in calls:
            with suppress(LeftOut):
                harness.call(data, label, harness.poison(byte), arena)
