"""Nothing outside a tensor is written, read across an unmapped page, or affects the result."""

from collections.abc import Iterator

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import HIGH, NAN
from kernelgate.model.findings import Finding


def check(harness: Harness) -> Iterator[Finding]:
    yield from harness.baseline.findings("bounds")


def probe_fences(harness: Harness) -> None:
    """After a memory fault, put one tensor at a time against an unmapped page. The call that faults names it."""
    other = harness.baseline.on_other_data[0].seen.data
    for name, slot in harness.arena.slots.items():
        last = f"its last element is {[size - 1 for size in slot.layout.shape]}"
        label = f"a call that reads past the end of {name} into an unmapped page ({last})"
        arena = harness.arena.twin({name: Placement.FENCED})
        for data, byte in ((harness.data, NAN), (other, NAN), (harness.data, HIGH)):
            harness.call(data, label, harness.poison(byte), arena)
