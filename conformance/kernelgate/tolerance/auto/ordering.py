"""`topk` and `sort` may take equal values in any order, so the runs that look for edges try other orders."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.precision import coarser


class Order(NamedTuple):
    indices: Tensor
    dimension: int


def dimension_of(name: str, rest: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """`rest` are the operator's arguments after the first."""
    position = 1 if name == "topk" else 0
    return int(rest[position] if len(rest) > position else kwargs.get("dim", -1))


def reordered(
    noise: Noise, name: str, operator: Callable[..., Any], *args: Any, **kwargs: Any
) -> tuple[Tensor, Tensor]:
    """The kernel's own indices in each row where they are as good as any, and otherwise ties in a random order."""
    x, rest = args[0], args[1:]
    best = operator(*args, **kwargs)[0]
    indices = operator(_nudged(noise, x.double()), *rest, **kwargs)[1]
    theirs = noise.kernels_answer
    if theirs is None or theirs.is_floating_point() or not x.dim():
        return best, indices
    dimension = dimension_of(name, rest, kwargs)
    # Only in some runs, since the oracle may have made something else of its order than a slice.
    if indices.shape == x.shape and _is_a_slice(theirs, indices, dimension) and noise.random.random() < 0.5:
        theirs = _completed(theirs.to(indices), indices, dimension)
    if theirs.numel() != indices.numel():
        return best, indices
    theirs = theirs.to(indices).reshape(indices.shape).clamp(0, x.shape[dimension] - 1)
    picked, wanted = x.gather(dimension, theirs).double(), best.double()
    if name == "topk" and rest[3:] == (False,):  # not sorted
        picked, wanted = picked.sort(dimension).values, wanted.sort(dimension).values
    are_distinct = theirs.sort(dimension).values.diff(dim=dimension).all(dimension, keepdim=True)
    is_as_good = _may_be_equal(noise, picked, wanted).all(dimension, keepdim=True) & are_distinct
    return best, torch.where(is_as_good, theirs, indices)


def _is_a_slice(part: Tensor, whole: Tensor, dimension: int) -> bool:
    if part.dim() != whole.dim() or not 0 < part.numel() < whole.numel():
        return False
    return part.select(dimension, 0).shape == whole.select(dimension, 0).shape


def _completed(first: Tensor, order: Tensor, dimension: int) -> Tensor:
    """For an oracle that keeps the start of a whole order: these indices, and then the rest as they were."""
    first, order = first.movedim(dimension, -1), order.movedim(dimension, -1)
    ahead = torch.arange(-first.shape[-1], 0, device=order.device).expand_as(first)
    places = order.argsort(-1).scatter_(-1, first.clamp(0, order.shape[-1] - 1), ahead)
    return places.argsort(-1).movedim(-1, dimension)


def _may_be_equal(noise: Noise, a: Tensor, b: Tensor) -> Tensor:
    """Two computed values may round to the same one, as large inputs of a sigmoid all give 1."""
    rounding = coarser(noise.precision.steps, noise.precision.functions)
    is_computed = (a != a.float()) | (b != b.float())
    return torch.isclose(a, b, 0, 0, True) | (is_computed & torch.isclose(a, b, 2 * rounding.roundoff, 0))


def _nudged(noise: Noise, values: Tensor) -> Tensor:
    generator = torch.Generator(values.device).manual_seed(noise.random.getrandbits(63))
    nudge = torch.rand(values.shape, generator=generator, dtype=values.dtype, device=values.device)
    return values.nan_to_num(math.nan, 1e300, -1e300) * (1 + nudge * 2.0**-45) + nudge * 1e-200
