"""Routing to experts. Ties and the order are free, so the kernel's answer is judged by what follows from it."""

import math

import torch
from torch import Tensor

_NEAR = 2.0**-18  # of a row's largest merit: closer ones may change places in fp32


def route(
    logits: Tensor,
    k: int,
    renormalize: bool,
    scoring_func: str = "softmax",
    e_score_correction_bias: Tensor | None = None,
    num_expert_group: int = 1,
    topk_group: int = 1,
    routed_scaling_factor: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The bias changes which experts are chosen, and not their weights."""
    scores, bias = _scores(logits.float(), scoring_func), e_score_correction_bias
    best, indices = _in_best_groups(scores, bias, num_expert_group, topk_group).topk(k)
    weights = best if bias is None else scores.gather(1, indices)
    weights = weights / weights.sum(-1, keepdim=True) if renormalize else weights
    return weights if routed_scaling_factor == 1 else weights * routed_scaling_factor, indices


def _scores(logits: Tensor, scoring_func: str) -> Tensor:
    return {"softmax": lambda: logits.softmax(-1), "sigmoid": logits.sigmoid}[scoring_func]()


def _merits(scores: Tensor, bias: Tensor | None) -> Tensor:
    return scores if bias is None else scores + bias


def _merits_of_groups(scores: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    """A group's best expert, or with a bias the sum of its best two, as in DeepSeek-V2 and V3."""
    return torch.unflatten(_merits(scores, bias), 1, (groups, -1)).topk(1 if bias is None else 2).values.sum(-1)


def _in_best_groups(scores: Tensor, bias: Tensor | None, groups: int, kept: int) -> Tensor:
    """The experts' merits, with -inf in the other groups."""
    if kept == groups:
        return _merits(scores, bias)
    of_groups = _merits_of_groups(scores, bias, groups)
    is_out = torch.ones_like(of_groups, dtype=torch.bool).scatter(1, of_groups.topk(kept).indices, False)
    return _merits(scores, bias).masked_fill(is_out.repeat_interleave(scores.shape[1] // groups, 1), -math.inf)


def are_distinct(indices: Tensor, experts: int, num_expert_group: int, topk_group: int) -> Tensor:
    """For each token, whether it names k different experts, of no more groups than it may."""
    ordered = indices.sort().values
    are_few = (ordered // (experts // num_expert_group)).diff().count_nonzero(-1) < topk_group
    return (ordered.diff() > 0).all(-1) & (ordered[:, 0] >= 0) & (ordered[:, -1] < experts) & are_few


def chosen(
    logits: Tensor,
    indices: Tensor,
    scoring_func: str,
    e_score_correction_bias: Tensor | None,
    num_expert_group: int,
    topk_group: int,
) -> Tensor:
    """The chosen experts' merits, in order. Of two that rounding can swap, either will do."""
    merits = _at(indices, _merits(_scores(logits.float(), scoring_func), e_score_correction_bias)).sort().values
    if topk_group == num_expert_group:
        return merits
    of_groups = _merits_of_groups(_scores(logits.double(), scoring_func), e_score_correction_bias, num_expert_group)
    return merits.masked_fill(_is_close_call(of_groups, topk_group), 0)


def weights_by_rank(
    logits: Tensor,
    indices: Tensor,
    weights: Tensor,
    scoring_func: str,
    e_score_correction_bias: Tensor | None,
    num_expert_group: int,
    topk_group: int,
) -> Tensor:
    """In the order of their experts' logits, which shows a weight that is paired with another expert."""
    ranked, bias = weights.gather(1, _at(indices, logits).argsort(stable=True)), e_score_correction_bias
    if bias is None and topk_group == num_expert_group:
        return ranked
    scores = _scores(logits.double(), scoring_func)
    is_open = _is_close_call(_in_best_groups(scores, bias, num_expert_group, topk_group), indices.shape[1])
    if topk_group < num_expert_group:
        is_open |= _is_close_call(_merits_of_groups(scores, bias, num_expert_group), topk_group)
    return ranked.masked_fill(is_open, 0)


def _is_close_call(merits: Tensor, count: int) -> Tensor:
    """The rows in which the last choice ties with the next. Unless scores alone decide, those have several answers."""
    ordered = merits.sort(descending=True, stable=True).values
    gap = ordered[:, count - 1 : count] - ordered[:, count : count + 1]
    return (gap <= _NEAR * ordered[:, :count].abs().amax(1, keepdim=True)).any(1, keepdim=True)


def _at(indices: Tensor, values: Tensor) -> Tensor:
    return values.gather(1, indices.long().clamp(0, values.shape[1] - 1))
