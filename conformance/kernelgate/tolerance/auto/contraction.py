"""See a matrix product that is spelt with `*`, as in `(S * k).sum(-1)` and `S + k[:, None] * v`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kernelgate.tolerance.auto.sources import Masks


def summed(a: Tensor, b: Tensor, dimensions: Sequence[int] | None, keepdim: bool, is_mask: Masks) -> Tensor | None:
    """`(a * b).sum(dimensions, keepdim)` by a matrix product. None if it is not one.

    In a product, both factors vary along the sum, and one serves several results. A mask only chooses terms to add.
    """
    a, b = torch.broadcast_tensors(a, b)
    every, shape = range(a.dim()), a.shape
    added = {dimension % a.dim() for dimension in dimensions or every}
    kept = [dimension for dimension in every if dimension not in added]
    of_a, of_b = _varying(a), _varying(b)
    long = {dimension for dimension in every if shape[dimension] > 1}
    if not (a.numel() and added & long and added & long <= of_a & of_b and of_a != of_b and of_a | of_b == long):
        return None
    a, b = (x[tuple(slice(None) if d in own else 0 for d in every)] for x, own in ((a, of_a), (b, of_b)))
    if is_mask(a) or is_mask(b):
        return None
    total = torch.einsum(a, sorted(of_a), b, sorted(of_b), sorted(long - added))
    sizes = [shape[d] if d in kept else 1 for d in (every if keepdim else kept)]
    return total.contiguous().view(sizes)


def is_outer(a: Tensor, b: Tensor, is_mask: Masks) -> bool:
    """Whether `a * b` is a column times a row, or a batch of those."""
    of_a, of_b = map(_varying, torch.broadcast_tensors(a, b))
    return bool(of_a - of_b and of_b - of_a) and not (is_mask(a) or is_mask(b))


def broadcast_along(a: Tensor, b: Tensor) -> list[int]:
    """The dimensions of `b` along which it varies and `a` does not."""
    wide_a, wide_b = torch.broadcast_tensors(a, b)
    return sorted(dimension - wide_b.dim() for dimension in _varying(wide_b) - _varying(wide_a))


def _varying(x: Tensor) -> set[int]:
    return {dimension for dimension, size in enumerate(x.shape) if size > 1 and x.stride(dimension)}
