"""A result is intact after later calls. An output that is `fresh` shares memory with no input or other output."""

import weakref
from collections.abc import Iterator

from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Observation
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.device import capacity
from kernelgate.engine.differences import Outputs, describe_difference, same_bits
from kernelgate.engine.memory.poison import HIGH, LOW, spoil
from kernelgate.model.findings import Finding
from kernelgate.tensors.bits import dense_copy

_RING, _RING_IF_LARGE = 64, 4  # buffers that a kernel may hand out in turn


class HeldResult:
    """Holds what a call returned, as its caller would. The shared calls hold one of their results in this way."""

    def __init__(self) -> None:
        self._live: Outputs = {}
        self._copies: Outputs = {}
        self._is_borrowed = False  # from numpy or C++, whose hold on it cannot be seen

    def take(self, seen: Observation, harness: Harness) -> None:
        """A view of an argument is left out, since it is the caller who changes that. A workspace is the kernel's."""
        arena, self._copies = harness.arena, seen.copies
        returned = {name: seen.live_outputs[name] for name in harness.kernel.returned}
        self._live = {name: t for name, t in returned.items() if arena.slot_under(t) in (None, *arena.persistent)}
        guarded = {buffer.storage() for buffer in harness.device.kept_buffers}
        storages = [tensor.untyped_storage() for tensor in self._live.values() if tensor.numel()]
        self._is_borrowed = any(not storage.resizable() and storage not in guarded for storage in storages)

    def changes(self) -> str | None:
        return describe_difference(self._live, self._copies, {})

    def let_go(self) -> bool:
        """Gives whether something else may still hold any of its memory."""
        storages = [weakref.ref(tensor.untyped_storage()) for tensor in self._live.values() if tensor.numel()]
        self._live = {}
        return self._is_borrowed or any(storage() is not None for storage in storages)


def check(harness: Harness) -> Iterator[Finding]:
    baseline = harness.baseline
    if changes := baseline.overwritten or (baseline.holds_results and _changes_after_many_calls(harness)):
        headline = (
            "a later call overwrote the result of an earlier one: does the kernel return a buffer that it reuses?"
        )
        yield Finding("kept", "overwritten_result", None, f"{headline}\n{changes}")
    outputs = harness.plan.outputs
    if fresh := [name for name in harness.kernel.returned if (output := outputs[name]) and output.fresh]:
        yield from _shared_memory(harness, fresh)


def _changes_after_many_calls(harness: Harness) -> str | None:
    harness.baseline.require_no_stray_write()
    held = HeldResult()
    held.take(harness.launch(harness.baseline.on_other_data[0].seen.data, "a later call").observe(), harness)
    for _ in range(_RING_IF_LARGE if capacity.is_large(harness.plan) else _RING):
        harness.launch(harness.data, "a later call", watch=Watch.NOTHING).wait()
    return held.changes()


def _shared_memory(harness: Harness, fresh: list[str]) -> Iterator[Finding]:
    harness.baseline.require_no_stray_write()
    pending = harness.launch(harness.data, "a later call")
    pending.wait()
    outputs = {name: pending.live_outputs[name] for name in harness.kernel.returned}
    for name in fresh:
        tensor = outputs.pop(name)
        others = (other for other in outputs if _writes_reach(tensor, outputs[other]))
        if other := harness.arena.slot_under(tensor) or next(others, None):
            message = f"{name} is declared `fresh`, but shares memory with {other}: a write to one changes the other"
            yield Finding("kept", "shared_memory", name, message)


def _writes_reach(a: Tensor, b: Tensor) -> bool:
    """By trying, since two views of one allocation may interleave and yet share no element."""
    if not (_extent(a).start < _extent(b).stop and _extent(b).start < _extent(a).stop):
        return False
    spoil(a, HIGH)
    before = dense_copy(b)
    spoil(a, LOW)
    return not same_bits({"": b}, {"": before}, {})


def _extent(tensor: Tensor) -> range:
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.itemsize) if tensor.numel() else range(0)
