"""Poison and guard the tensors that a kernel's wrapper allocates for itself."""

import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate.engine.device import capacity
from kernelgate.engine.device.devices import Device
from kernelgate.engine.memory import heap, regions
from kernelgate.engine.memory.guards import damaged_guards
from kernelgate.engine.memory.poison import SHARED_MEMORY, Poison, Zone
from kernelgate.engine.memory.regions import Region
from kernelgate.engine.memory.slots import TORCHS_ALIGN
from kernelgate.engine.overrides import switching
from kernelgate.model.findings import Finding
from kernelgate.tensors import torch_private
from kernelgate.tensors.bits import name_of

CONTENTS = Zone("unwritten", "what a buffer that the wrapper allocated held before it was written")
AROUND = Zone("bounds", "the memory around a buffer that the wrapper allocated", shade=7)

_LEAST_GUARD, _MOST_GUARD = 16 << 10, 1 << 20
_HELD = 1 << 29  # bytes, beyond which freed buffers are inspected and let go during a call
_MOST_READY = 1 << 27  # bytes that are poisoned before a call
_KEPT_BYTES, _KEPT_COUNT = 1 << 27, 64  # the largest buffer, and the most buffers, that later calls still watch


@dataclass(frozen=True)
class _Buffer:
    raw: Tensor
    start: int
    end: int
    byte: int
    itemsize: int
    description: str
    storage: "weakref.ref[torch.UntypedStorage]"

    @property
    def is_alive(self) -> bool:
        return self.storage() is not None


def _guards(raw: Tensor, start: int, end: int, byte: int) -> tuple[Region, Region]:
    return (raw.data_ptr(), start, 0, byte), (raw.data_ptr() + end, raw.nbytes - end, 0, byte)


def _guard(size: int) -> int:
    """The bytes on each side of a buffer of this size."""
    return min(max(size, _LEAST_GUARD), _MOST_GUARD) // TORCHS_ALIGN * TORCHS_ALIGN


def _with_guards(size: int) -> int:
    return 2 * _guard(size) + size + -size % 8


class Allocations:
    """Those of one call, and those that the wrapper has kept from earlier calls, such as a cached workspace."""

    def __init__(self, device: Device, poison: Poison, guarded: bool, sizes: list[int]) -> None:
        """`sizes` are those of the last call's buffers, and are replaced by this call's."""
        self.device, self.poison, self.guarded = device, poison, guarded
        self.buffers: list[_Buffer] = [buffer for buffer in device.kept_buffers if buffer.is_alive]
        self.found: list[Finding] = []
        self.room = _HELD
        self.own_error: Exception | None = None
        self._ready: defaultdict[int, list[Tensor]] = defaultdict(list)
        self._stream = device.current_stream() if device.has_streams else None  # on which those were allocated
        if device.has_streams and sum(map(_with_guards, sizes)) <= _MOST_READY:
            self._make_ready(sizes)
        self._sizes = sizes
        sizes.clear()

    def _make_ready(self, sizes: list[int]) -> None:
        """Poisoning a buffer during the call means waiting for the device, which is slow if others use it too."""
        if not (sizes and (backend := regions.backend_on(self.device.torch))):
            return
        table: list[Region] = []
        for size in sizes:
            raw = torch.empty(_with_guards(size), dtype=torch.uint8, device=self.device.torch)
            self._ready[size].append(raw)
            table += _guards(raw, _guard(size), _guard(size) + size, self.poison.of(AROUND))
            table.append((raw.data_ptr() + _guard(size), size, 0, self.poison.of(CONTENTS)))
        backend.write(table)

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self.device.torch.type == "cpu":
            heap.fill_allocations(self.poison.of(CONTENTS))
        try:
            with torch_private.allocation_hook(switching.plainly(self._hook)):
                yield
        finally:
            heap.fill_allocations(None)

    def regions(self) -> list[Region]:
        return [guard for each in self.buffers for guard in _guards(each.raw, each.start, each.end, each.byte)]

    def damage(self, outputs: Mapping[str, Tensor], regions_hold: bool) -> list[Finding]:
        """Once the device is idle. A buffer that is one of the `outputs` is reported under that name."""
        if not regions_hold:
            self._inspect(self.buffers, {t.untyped_storage().data_ptr(): name for name, t in outputs.items()})
        kept = [buffer for buffer in self.buffers if buffer.is_alive and len(buffer.raw) < _KEPT_BYTES]
        self.device.kept_buffers = kept[-_KEPT_COUNT:]
        return self.found

    def raise_own_error(self) -> None:
        """The hook runs inside the kernel's call, but what goes wrong in it is no fault of the kernel's."""
        if self.own_error:
            raise RuntimeError("kernelgate could not guard a buffer that the wrapper allocated") from self.own_error

    def _hook(self, tensor: Tensor) -> None:
        try:
            self._adopt(tensor)
        except Exception as error:
            if not capacity.is_out_of_memory(error) and not self.device.has_faulted():
                self.own_error = error
            raise

    def _adopt(self, tensor: Tensor) -> None:
        plain = type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_quantized
        if not (plain and tensor.device == self.device.torch and tensor.numel()) or self.device.is_capturing():
            return
        if tensor.is_cpu and torch.cuda.is_initialized() and tensor.is_pinned():
            return
        ready = None
        if self.guarded:
            self._sizes.append(size := tensor.untyped_storage().nbytes())
            if self._ready.get(size) and self.device.current_stream() == self._stream:
                ready = self._ready[size].pop()
            self._move_between_guards(tensor, ready)
        if ready is None and (not self.guarded or self.poison.of(CONTENTS) != self.poison.of(AROUND)):
            tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(self.poison.of(CONTENTS))
        self.device.fill_shared_memory(self.poison.of(SHARED_MEMORY))  # again, since any launch may wipe some
        if ready is None and self.device.has_streams:  # the wrapper may write it from a stream that it forked earlier
            self.device.current_stream().synchronize()

    def _move_between_guards(self, tensor: Tensor, raw: Tensor | None) -> None:
        if self.room < 0:
            self.device.synchronize()
            if not (backend := regions.backend_on(self.device.torch)) or not backend.holds(self.regions()):
                self._inspect([buffer for buffer in self.buffers if not buffer.is_alive], {})
            self.buffers, self.room = [buffer for buffer in self.buffers if buffer.is_alive], _HELD
        size, shape, strides = tensor.untyped_storage().nbytes(), tensor.shape, tensor.stride()
        guard, byte = _guard(size), self.poison.of(AROUND)
        if size > _MOST_GUARD:  # free the first allocation before making the second
            tensor.set_(torch.UntypedStorage(0, device=tensor.device))
        if raw is None:
            raw = tensor.new_empty(_with_guards(size), dtype=torch.uint8).fill_(byte)
        storage = raw.untyped_storage()[guard : guard + size]
        tensor.set_(storage, 0, shape, strides)
        description = f"a {name_of(tensor.dtype)} {list(shape)} buffer that the wrapper allocated"
        self.buffers.append(_Buffer(raw, guard, guard + size, byte, tensor.itemsize, description, weakref.ref(storage)))
        self.room -= len(raw)

    def _inspect(self, buffers: list[_Buffer], names: Mapping[int, str]) -> None:
        for buffer in buffers:
            name = names.get(buffer.raw.data_ptr() + buffer.start, buffer.description)
            for finding in damaged_guards(name, buffer.raw, buffer.byte, buffer.start, buffer.end, buffer.itemsize):
                self.found.append(finding)
                self.device.needs_restart = True  # the write may have gone on, into anything
