"""Attention. Query head h uses the key and value head h // group."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    visible: Tensor,
    scale: float,
    softcap: float | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Of tensors [..., heads, length, size]. Gives the result, which is 0 for a query that sees no key, and the lse."""
    k, v = (heads.repeat_interleave(q.shape[-3] // heads.shape[-3], -3) for heads in (k, v))
    scores = q @ k.mT * scale
    if softcap is not None:  # a GPU's own tanh is good to 11 bits, as float16 is
        scores = (scores.float() / softcap).tanh().half().float() * softcap
    is_blind = ~visible.any(-1, keepdim=True)
    scores = (scores if bias is None else scores + bias).masked_fill(~visible & ~is_blind, -math.inf)
    if sinks is not None:  # one more key for each head, with this score and a value of 0
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:-1], 1)], -1)
        v = functional.pad(v, (0, 0, 0, 1))
    weights = scores.softmax(-1)
    return (weights @ v.to(weights.dtype)).masked_fill(is_blind, 0), _lse(scores.detach().float(), dtype or q.dtype)


def _lse(scores: Tensor, dtype: torch.dtype) -> Tensor:
    """A kernel may add up the weights as it has rounded them for their product with v."""
    top = scores.amax(-1, keepdim=True).nan_to_num(0, 0, 0) if scores.shape[-1] else scores.sum(-1, keepdim=True)
    return top[..., 0] + (scores - top).exp().to(dtype).float().sum(-1).log()


def band(distance: Tensor, window: int | None, ahead: int | None) -> Tensor:
    """Which keys a query sees, by how far they lie before its own. A window counts that one, and `ahead` does not."""
    visible = torch.ones_like(distance, dtype=torch.bool) if ahead is None else distance >= -ahead
    return visible if window is None else visible & (distance < window)


def alibi(slopes: Tensor | None, distance: Tensor) -> Tensor | None:
    return None if slopes is None else -slopes[:, None, None] * distance.abs()


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    window: int | None,
    shift: int,
    scale: float,
    window_right: int | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    queries, keys = (torch.arange(tensor.shape[2], device=q.device) for tensor in (q, k))
    distance = queries[:, None] + shift - keys
    visible = band(distance, window, 0 if causal else window_right)
    return attend(q, k, v, visible, scale, softcap, alibi(alibi_slopes, distance), sinks)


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
