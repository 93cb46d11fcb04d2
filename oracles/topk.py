"""The k greatest values of each row. Among equal ones any will do, so the answer is judged by what follows from it."""

from torch import Tensor


def topk(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, indices = x.topk(k)
    return values, indices


def are_distinct(indices: Tensor) -> Tensor:
    """For each row, whether it names k different places."""
    return (indices.sort().values.diff() > 0).all(-1)


def are_paired(x: Tensor, values: Tensor, indices: Tensor) -> Tensor:
    """For each row, whether each value is the one at its index. A row with a NaN has no right values."""
    is_inside = (indices >= 0) & (indices < x.shape[1])
    found = x.gather(1, indices.long() * is_inside)
    return is_inside.all(-1) & ((found == values).all(-1) | x.isnan().any(-1))


def in_order(values: Tensor, sorted: bool) -> Tensor:
    return values if sorted else values.sort(descending=True).values
