"""Hold on to what a call returned, as its caller would, and see whether later calls change it."""

import weakref

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Observation
from kernelgate.engine.differences import Outputs, describe_difference


class HeldResult:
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
        storages = [tensor.untyped_storage() for tensor in self._live.values()]
        self._is_borrowed = harness.is_thorough and any(not s.resizable() and s not in guarded for s in storages)

    def changes(self) -> str | None:
        return describe_difference(self._live, self._copies, {})

    def let_go(self) -> bool:
        """Gives whether something else may still hold any of its memory."""
        storages = [weakref.ref(tensor.untyped_storage()) for tensor in self._live.values() if tensor.numel()]
        self._live = {}
        return self._is_borrowed or any(storage() is not None for storage in storages)
