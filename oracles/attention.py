"""Attention. Query head h uses the key and value head h // group."""

import math

import torch
from torch import Tensor


def attend(q: Tensor, k: Tensor, v: Tensor, visible: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Of tensors [..., heads, length, size]. Gives the result, which is 0 for a query that sees no key, and the lse."""
    k, v = (heads.repeat_interleave(q.shape[-3] // heads.shape[-3], -3) for heads in (k, v))
    is_blind = ~visible.any(-1, keepdim=True)
    scores = (q @ k.mT * scale).masked_fill(~visible & ~is_blind, -math.inf)
    return (scores.softmax(-1) @ v).masked_fill(is_blind, 0), scores.detach().logsumexp(-1)


def attention(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int | None, shift: int, scale: float
) -> tuple[Tensor, Tensor]:
    """A window counts the query's own key."""
    queries, keys = (torch.arange(tensor.shape[2], device=q.device) for tensor in (q, k))
    distance = queries[:, None] + shift - keys
    visible = (distance >= 0) if causal else torch.ones_like(distance, dtype=torch.bool)
    return attend(q, k, v, visible if window is None else visible & (distance < window), scale)


def varlen_attention(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, causal: bool, scale: float
) -> Tensor:
    """Under `causal`, a sequence's last query sees all its keys."""
    queries, keys = (torch.arange(len(tensor), device=q.device) for tensor in (q, k))
    sequence = torch.searchsorted(cu_seqlens_q[1:], queries, right=True)
    first, end = cu_seqlens_k[sequence], cu_seqlens_k[sequence + 1]
    if causal:
        end = end - (cu_seqlens_q[sequence + 1] - 1 - queries)
    visible = (keys >= first[:, None]) & (keys < end[:, None])
    return attend(q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1), visible, scale)[0].transpose(0, 1)
