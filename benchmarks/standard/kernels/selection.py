"""Grouped routing and a radix top-k, in plain torch. The corpus plants faults in them."""

import math

import torch
from torch import Tensor


def grouped_routing(
    logits: Tensor,
    k: int,
    renormalize: bool,
    scoring_func: str,
    e_score_correction_bias: Tensor | None,
    num_expert_group: int,
    topk_group: int,
    routed_scaling_factor: float,
) -> tuple[Tensor, Tensor]:
    """Of tied groups or experts it takes the last, and it finds a sigmoid by tanh."""
    wide, bias = logits.float().contiguous(), e_score_correction_bias
    scores = wide.softmax(1) if scoring_func == "softmax" else (wide / 2).tanh() / 2 + 0.5
    merits = (scores if bias is None else scores + bias).unflatten(1, (num_expert_group, -1))
    of_groups = merits.amax(2) if bias is None else merits.sort().values[..., -2:].sum(2)
    is_out = of_groups.argsort(stable=True).argsort() < num_expert_group - topk_group
    indices = merits.masked_fill(is_out[..., None], -math.inf).flatten(1).argsort(stable=True)[:, -k:]
    weights = scores.gather(1, indices)
    total = weights.sum(1, keepdim=True) if renormalize else 1
    return weights * (routed_scaling_factor / total), indices.int()


def topk(x: Tensor, k: int, sorted: bool) -> tuple[Tensor, Tensor]:
    """A first pass goes by the leading bits. Only values that share those of the k-th are compared in full."""
    bits = x.float().contiguous().view(torch.int32)
    keys = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits).long()
    buckets = keys >> 22
    threshold = buckets.topk(k).values[:, -1:]
    is_candidate = buckets == threshold
    is_kept = is_candidate | (buckets > threshold)
    indices = keys.masked_fill(~is_kept, -(2**32)).argsort(descending=True, stable=True)[:, :k]
    indices = indices if sorted else indices.sort().values
    return x.gather(1, indices), indices
