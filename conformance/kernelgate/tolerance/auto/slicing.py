"""Split a large operator into independent parts.

Adding errors takes several temporaries of the result's size. Those of a part stay in a CPU's cache, and take little of
a device's memory.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.tensors.bits import PIECE, Index, pieces

_ON_A_CPU = 2**16  # elements
_LEAST_ROWS = 256  # of a matrix product's part, each of which adds errors to the whole second operand again


class Split(NamedTuple):
    shape: tuple[int, ...]  # the leading dimensions of the whole result, along which it is cut
    parts: Iterator[tuple[Index, list[Any]]]  # each one's place in the result, and its arguments


def split(name: str, is_pointwise: bool, args: list[Any]) -> Split | None:
    """None for a small operator, or for one whose result may not be contiguous."""
    tensors = [value for value in args if isinstance(value, Tensor)]
    if not tensors:
        return None
    limit = _ON_A_CPU if all(tensor.is_cpu for tensor in tensors) else PIECE
    if name in ("mm", "bmm"):
        return _of_a_product(args[0], args[1], limit)
    if math.prod(tensor.numel() for tensor in tensors) <= limit or not all(t.is_contiguous() for t in tensors):
        return None
    if is_pointwise:
        return _of_a_pointwise(args, tensors, limit)
    if name == "sum" and len(args) > 1 and args[1]:
        return _of_a_sum(args, limit)
    return None


def _of_a_pointwise(args: list[Any], tensors: list[Tensor], limit: int) -> Split | None:
    shape = torch.broadcast_tensors(*tensors)[0].shape
    if shape.numel() <= 2 * limit:
        return None

    def part(value: Any, index: Index) -> Any:
        if not isinstance(value, Tensor) or not value.dim():
            return value
        own = zip(index[-value.dim() :], value.shape, strict=True)
        return value[tuple(at if size > 1 else slice(None) for at, size in own)]

    return Split(shape, ((index, [part(value, index) for value in args]) for index in pieces(shape, limit)))


def _of_a_sum(args: list[Any], limit: int) -> Split | None:
    x, dimensions = args[:2]
    kept = x.shape[: min(dimension % x.dim() for dimension in dimensions)]
    if x.numel() <= 2 * limit or not kept:
        return None
    rows = max(limit * kept.numel() // x.numel(), 1)
    return Split(kept, ((index, [x[index], *args[1:]]) for index in pieces(kept, rows)))


def _of_a_product(a: Tensor, b: Tensor, limit: int) -> Split | None:
    kept, width = a.shape[:-1], max(a.shape[-1], b.shape[-1], 1)
    rows = max(limit // width, _LEAST_ROWS)
    if kept.numel() <= 2 * rows:
        return None
    return Split(kept, ((index, [a[index], b[index[:-1]]]) for index in pieces(kept, rows)))
