"""Routing to experts. Ties and the order are free, so the kernel's answer is judged by what follows from it."""

from torch import Tensor


def route(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    weights, indices = logits.float().softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, indices


def are_distinct(indices: Tensor, experts: int) -> Tensor:
    """For each token, whether it names k different experts."""
    ordered = indices.sort().values
    return (ordered.diff() > 0).all(-1) & (ordered[:, 0] >= 0) & (ordered[:, -1] < experts)


def chosen(logits: Tensor, indices: Tensor) -> Tensor:
    """The chosen experts' probabilities, in order. Of two that rounding can swap, either will do."""
    return _at(indices, logits.float().softmax(-1)).sort().values


def weights_by_rank(logits: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """In the order of their experts' logits, which shows a weight that is paired with another expert."""
    return weights.gather(1, _at(indices, logits).argsort(stable=True))


def _at(indices: Tensor, values: Tensor) -> Tensor:
    return values.gather(1, indices.long().clamp(0, values.shape[1] - 1))
