"""Poison and guard the tensors that a kernel's wrapper allocates for itself.

`empty` and `empty_strided` get a kernel under a spare dispatch key, which is on only in the calling
thread and only during a call. Unlike a TorchDispatchMode, that also sees inside custom operators.
"""

import ctypes
import functools
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from kernelgate.execution.damage import Damage, holds, stray_writes
from kernelgate.execution.devices import Device
from kernelgate.execution.poison import Poison, Zone

CONTENTS = Zone("unwritten", "what a buffer that the wrapper allocated held before it was written")
AROUND = Zone("bounds", "the memory around a buffer that the wrapper allocated", shade=7)

_KEY_NAME = "TESTING_ONLY_GenericMode"
_KEY = torch._C._dispatch_key_parse(_KEY_NAME)
_ALIGN = 512  # as torch's CUDA allocator gives
_LEAST_GUARD, _MOST_GUARD = 16 << 10, 1 << 20
_HELD = 1 << 29  # bytes, beyond which freed buffers are inspected and let go during a call
_LASTING = 1 << 27  # bytes of a buffer that is still watched in later calls
_M_PERTURB = -6
_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)


@dataclass
class _Buffer:
    raw: Tensor
    guard: int
    end: int
    byte: int
    itemsize: int
    description: str
    storage: "weakref.ref[torch.UntypedStorage]"


class Allocations:
    """Those of one call."""

    active: "Allocations | None" = None
    lasting: ClassVar[list[_Buffer]] = []  # from earlier calls, such as a cached workspace

    def __init__(self, device: Device, poison: Poison, guarded: bool) -> None:
        self.device, self.poison, self.guarded = device, poison, guarded
        self.buffers = [b for b in self.lasting if b.storage() is not None and b.raw.device == device.torch]
        self.found: list[Damage] = []
        self.room = _HELD

    @contextmanager
    def watching(self) -> Iterator[None]:
        _register()
        Allocations.active = self
        if self.device.torch.type == "cpu":  # glibc can fill what bypasses torch's dispatcher
            _mallopt(_M_PERTURB, 0x100 | self.poison.of(CONTENTS) ^ 0xFF)
        try:
            with torch._C._IncludeDispatchKeyGuard(_KEY):
                yield
        finally:
            _mallopt(_M_PERTURB, 0)
            Allocations.active = None

    def adopt(self, tensor: Tensor) -> Tensor:
        plain = type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_quantized
        if not (plain and tensor.device == self.device.torch and tensor.numel()) or self.device.is_capturing():
            return tensor
        if tensor.is_cpu and torch.cuda.is_initialized() and tensor.is_pinned():
            return tensor
        size = tensor.untyped_storage().nbytes()
        if self.guarded:
            self._move_between_guards(tensor, size)
        if not self.guarded or self.poison.of(CONTENTS) != self.poison.of(AROUND):
            tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(self.poison.of(CONTENTS))
        if self.device.has_streams:  # the wrapper may write it from a stream that it forked earlier
            self.device.current_stream().synchronize()
        return tensor

    def _move_between_guards(self, tensor: Tensor, size: int) -> None:
        if self.room < 0:
            self.device.synchronize()
            self._inspect([buffer for buffer in self.buffers if buffer.storage() is None], {})
            self.buffers, self.room = [buffer for buffer in self.buffers if buffer.storage() is not None], _HELD
        guard = min(max(size, _LEAST_GUARD), _MOST_GUARD) // _ALIGN * _ALIGN
        shape, strides = tensor.shape, tensor.stride()
        tensor.set_(torch.UntypedStorage(0, device=tensor.device))  # frees the first allocation before the second
        raw = tensor.new_empty(2 * guard + size + -size % 8, dtype=torch.uint8).fill_(self.poison.of(AROUND))
        storage = raw.untyped_storage()[guard : guard + size]
        tensor.set_(storage, 0, shape, strides)
        description = f"a {str(tensor.dtype).removeprefix('torch.')} {list(shape)} buffer that the wrapper allocated"
        self.buffers.append(
            _Buffer(
                raw, guard, guard + size, self.poison.of(AROUND), tensor.itemsize, description, weakref.ref(storage)
            )
        )
        self.room -= len(raw)

    def damage(self, outputs: Mapping[str, Tensor]) -> list[Damage]:
        self._inspect(self.buffers, {tensor.untyped_storage().data_ptr(): name for name, tensor in outputs.items()})
        Allocations.lasting = [b for b in self.buffers if b.storage() is not None and len(b.raw) < _LASTING][-64:]
        return self.found

    def _inspect(self, buffers: list[_Buffer], names: Mapping[int, str]) -> None:
        for buffer in buffers:
            if not holds(torch.cat([buffer.raw[: buffer.guard], buffer.raw[buffer.end :]]), buffer.byte):
                name = names.get(buffer.raw.data_ptr() + buffer.guard, buffer.description)
                raw = buffer.raw.clone()
                raw[buffer.guard : buffer.end] = buffer.byte
                self.found += stray_writes(name, raw, buffer.byte, buffer.guard, buffer.end, buffer.itemsize)
                self.device.needs_restart = True  # the write may have gone on, into anything


def _allocate(operator: Any, *args: Any, **kwargs: Any) -> Tensor:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        tensor: Tensor = operator(*args, **kwargs)
        return Allocations.active.adopt(tensor) if Allocations.active else tensor


@functools.cache
def _register() -> tuple[torch.library.Library, ...]:
    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for operator in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
        aten.impl(operator, functools.partial(_allocate, operator), _KEY_NAME)
    return others, aten
