"""What the faults share: tests of a layout, and what common mistakes do to a tensor."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernelgate.spec.variations import dense_strides

GRID_Y = 65535  # the most blocks of a launch along y or z
EXP_LIMIT = 88.7  # beyond which exp overflows in fp32


def is_broadcast(x: Tensor) -> bool:
    return any(size > 1 and not stride for size, stride in zip(x.shape, x.stride(), strict=True))


def is_far(x: Tensor) -> bool:
    return any((size - 1) * stride >= 2**31 for size, stride in zip(x.shape, x.stride(), strict=True))


def is_transposed(x: Tensor) -> bool:
    strides = [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]
    return strides != sorted(strides, reverse=True) and not is_broadcast(x) and not is_far(x)


def is_sliced(x: Tensor) -> bool:
    """Cut from wider rows. Those of `is_far` are too."""
    return x.stride(-1) == 1 and not (x.is_contiguous() or is_broadcast(x) or is_transposed(x))


def is_misaligned(x: Tensor) -> bool:
    return x.data_ptr() % 16 != 0


def misread(x: Tensor) -> Tensor:
    """As if it were dense."""
    return x.as_strided(x.shape, dense_strides(tuple(x.shape)))


def read_from_aligned(x: Tensor) -> Tensor:
    """With its address rounded down to 16 bytes."""
    return x.flatten().roll(x.data_ptr() % 16 // x.itemsize).view(x.shape)


def read_in_32_bits(x: Tensor) -> Tensor:
    """Zeros stand for whatever lies at a wrapped offset."""
    dim = max(range(x.dim()), key=lambda dim: (x.shape[dim] - 1) * x.stride(dim))
    return zeroed_from(x, -(-(2**31) // x.stride(dim)), dim)


def zeroed_from(x: Tensor, start: int, dim: int = -1) -> Tensor:
    kept = x.narrow(dim, 0, min(start, x.shape[dim]))
    return torch.cat([kept, torch.zeros_like(x.narrow(dim, kept.shape[dim], x.shape[dim] - kept.shape[dim]))], dim)


def without_tail(x: Tensor, tile: int, dim: int = -1) -> Tensor:
    """Zeros follow the last whole tile."""
    return zeroed_from(x, x.shape[dim] // tile * tile, dim)


def without_nan(x: Tensor) -> Tensor:
    """As after fmaxf or a saturating conversion."""
    return x.masked_fill(x.isnan(), 0)


def joined(first: Tensor, second: Tensor, start: int) -> Tensor:
    """The rows of `second` from `start` on."""
    return torch.cat([first[:start], second[start:]])


def with_gradient(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """The same values, whose gradient is changed on its way back."""
    if (copy := x.clone()).requires_grad:
        copy.register_hook(change)
    return copy
