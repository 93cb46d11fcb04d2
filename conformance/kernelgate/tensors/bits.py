"""Tensors as bit patterns, which works alike for every dtype."""

import ctypes
import math
import mmap
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

Index = tuple[slice, ...]
PIECE = 2**23  # elements that are worked on at once, which bounds the memory of temporaries

_HUGE = 8 << 20  # bytes
_LIBC = ctypes.CDLL(None)
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_PLAIN = {*_INTEGERS.values(), torch.int8, torch.float32, torch.float64, torch.float16, torch.bfloat16}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def bits(tensor: Tensor) -> Tensor:
    """An integer view. It has a last dimension more: two words for complex128, otherwise one."""
    words = torch.view_as_real(tensor) if tensor.dtype.itemsize > 8 else tensor.unsqueeze(-1)
    return words.view(_INTEGERS[words.dtype.itemsize])


def bits_differ(a: Tensor, b: Tensor) -> Tensor:
    unequal = bits(a) != bits(b)
    return unequal.any(-1) if unequal.shape[-1] > 1 else unequal.squeeze(-1)


def prefer_huge_pages(address: int, size: int) -> None:
    """For host memory that is new. Touching it in 4 KiB pages takes several times as long as filling it."""
    if size >= _HUGE and hasattr(mmap, "MADV_HUGEPAGE"):
        start = address + -address % mmap.PAGESIZE
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(address + size - start), mmap.MADV_HUGEPAGE)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    tensor = torch.empty(shape, dtype=dtype, device=device)
    if tensor.nbytes >= _HUGE and tensor.is_cpu:
        prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor


def dense_copy(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    # A plain copy of these keeps every bit. Others may be unsupported, or be normalised, as a bool is.
    if tensor.dtype in _PLAIN and tensor.is_contiguous() and device in (None, tensor.device) and tensor.nbytes < _HUGE:
        return tensor.detach().clone(memory_format=torch.contiguous_format)
    copy = empty(tensor.shape, tensor.dtype, device or tensor.device)
    bits(copy).copy_(bits(tensor))
    return copy


def pieces(shape: Sequence[int], limit: int | None = None, in_cache: bool = False) -> Iterator[Index]:
    """Slices, one for each dimension, that cover a tensor in order with at most `limit` elements each."""
    limit = limit or (min(PIECE, 2**17) if in_cache else PIECE)
    if (count := math.prod(shape)) <= limit:
        if count:
            yield tuple(slice(0, size) for size in shape)
        return
    step = max(limit // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], step):
        for rest in pieces(shape[1:], limit):
            yield (slice(start, min(start + step, shape[0])), *rest)
