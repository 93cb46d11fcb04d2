"""Each element at a tie is excused by itself. Together they must still be one choice among the tied values."""

from collections.abc import Iterable

import torch
from torch import Tensor

from kernelgate.tensors.rounding import round_once, widen
from kernelgate.tolerance.auto.ordering import Order
from kernelgate.tolerance.auto.spread import Exact

_REPEATS = "some indices repeat another of the same row"
_MISCOUNTED = "some rows choose too many of their tied values, or too few"


def broken_choice(
    got: Tensor, exact: Exact, excused: Tensor, orders: Iterable[Order], others: Iterable[Tensor]
) -> str | None:
    """`others` are right answers that take ties in other orders. They are drawn on only to clear a suspicion."""
    expected = widen(round_once(exact.values, got.dtype))

    def judged(values: Tensor) -> Tensor:
        values = widen(round_once(values, got.dtype))
        return values if exact.ignored is None else torch.where(exact.ignored, expected, values)

    for indices, dimension in orders if exact.ignored is None else ():
        if (
            indices.dim()
            and indices.numel() == got.numel()
            and indices.to(expected).flatten().equal(expected.flatten())
        ):
            return _REPEATS if repeats(widen(got).reshape(indices.shape), dimension).any() else None

    # The oracle has sliced, moved or mapped the indices, or marks their places. A row is then wrong if it has another
    # count than the oracle's, of a kind that no right answer changes in any row.
    are_indices = exact.is_indices and bool((expected > 1).any())
    count = repeats if are_indices else torch.count_nonzero
    due = {dimension: count(expected, dimension) for dimension in range(got.dim())}
    suspects = [d for d in due if ((count(judged(got), d) != due[d]) & excused.any(d)).any()]
    for other in others if suspects else ():
        if not (suspects := [d for d in suspects if count(judged(other), d).equal(due[d])]):
            break
    return (_REPEATS if are_indices else _MISCOUNTED) if suspects else None


def repeats(indices: Tensor, dimension: int) -> Tensor:
    """How many each row has."""
    return (indices.sort(dimension).values.diff(dim=dimension) == 0).sum(dimension)
