"""After a memory fault, find the tensor whose end the kernel reads past."""

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import HIGH, NAN


def probe_fences(harness: Harness) -> None:
    """Put one tensor at a time against an unmapped page. The call that faults names it."""
    other = harness.baseline.on_other_data[0].seen.data
    for name, slot in harness.arena.slots.items():
        last = f"its last element is {[size - 1 for size in slot.layout.shape]}"
        label = f"a call that reads past the end of {name} into an unmapped page ({last})"
        arena = harness.arena.twin({name: Placement.FENCED})
        for data, byte in ((harness.data, NAN), (other, NAN), (harness.data, HIGH)):
            harness.call(data, label, harness.poison(byte), arena)
