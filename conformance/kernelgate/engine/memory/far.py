"""Memory for the layout `far`: a few rows that lie billions of elements apart, with nothing mapped between them.

The same pages are mapped twice. The engine poisons and inspects them side by side, and the kernel gets them far apart.
"""

import ctypes
import mmap
import tempfile
import weakref
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.engine.memory import pages

_REACH = 2**32  # elements, beyond which the last row lies
_BEFORE = 2**31  # unmapped elements before the first row, so that an offset which wraps to a negative one faults
_MAP_FIXED = 0x10
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_void_p
_LIBC.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_LIBC.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Rows(NamedTuple):
    near: Tensor  # bytes, in which the rows lie `pitch` apart
    pitch: int
    far: Tensor  # the same bytes, `stride` apart
    stride: int


def allocate(count: int, size: int, itemsize: int, device: torch.device) -> Rows:
    """`count` rows of at least `size` bytes each. From four rows on, the stride itself fits in 31 bits."""
    page = pages.GRANULE if device.type == "cuda" else mmap.PAGESIZE
    pitch = pages.round_up(size, page)
    stride = pages.round_up(_REACH * itemsize // (count - 1), pages.GRANULE) + pages.round_up(pitch, pages.GRANULE)
    spread = pages.Spread(count, stride, _BEFORE * itemsize)
    near, far = pages.on_cuda(pitch, device, spread) if device.type == "cuda" else _on_the_host(pitch, spread)
    return Rows(near, pitch, far, stride)


def _on_the_host(pitch: int, spread: pages.Spread) -> tuple[Tensor, Tensor]:
    length = spread.before + spread.pieces * spread.stride
    start = _map(None, length, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    far = (ctypes.c_char * spread.span(pitch)).from_address(start + spread.before)
    weakref.finalize(far, _LIBC.munmap, start, length)
    with tempfile.TemporaryFile() as file:
        file.truncate(spread.pieces * pitch)
        for row in range(spread.pieces):
            address, access = start + spread.before + row * spread.stride, mmap.PROT_READ | mmap.PROT_WRITE
            _map(address, pitch, access, mmap.MAP_SHARED | _MAP_FIXED, file.fileno(), row * pitch)
        near = mmap.mmap(file.fileno(), 0)
    return torch.frombuffer(near, dtype=torch.uint8), torch.frombuffer(far, dtype=torch.uint8)


def _map(address: int | None, length: int, access: int, flags: int, file: int = -1, offset: int = 0) -> int:
    start: int = _LIBC.mmap(address, length, access, flags, file, offset)
    if start == ctypes.c_void_p(-1).value:
        raise MemoryError(f"cannot map {length:,} bytes of addresses: error {ctypes.get_errno()}")
    return start
