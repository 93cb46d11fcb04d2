"""Attention over a paged cache, as serving kernels compute it: in splits of the keys, which are then merged.

The corpus plants faults in it.
"""

import itertools
import math

import torch
from torch import Tensor

_SPLITS = 3


def _tokens(cache: Tensor, pages: Tensor, length: int) -> Tensor:
    return cache[pages].flatten(0, 1)[:length].float()


def _softmax_times(scores: Tensor, v: Tensor, sinks: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Of scores [..., queries, keys]. Also gives the log-sum-exp."""
    parts, lses = [], []
    for some, values in zip(scores.tensor_split(_SPLITS, -1), v.tensor_split(_SPLITS, -2), strict=True):
        if some.shape[-1]:
            largest = some.amax(-1, keepdim=True)
            weights = (some - largest.nan_to_num(neginf=0)).exp()
            total = weights.sum(-1, keepdim=True)
            parts.append(weights.to(dtype).float() @ values / total.clamp(min=1))
            lses.append(largest + total.log())
    if sinks is not None:
        parts.append(torch.zeros_like(parts[0]))
        lses.append(sinks.float()[:, None, None].expand_as(lses[0]))
    stacked = torch.stack(lses)
    return (stacked.softmax(0) * torch.stack(parts)).sum(0).to(dtype), stacked.logsumexp(0)[..., 0]


def paged_prefill(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    cu_seqlens_q: Tensor,
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
    alibi_slopes: Tensor | None,
    sinks: Tensor | None,
    k_scale: float | None,
    v_scale: float | None,
) -> tuple[Tensor, Tensor]:
    y, lse = q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)
    group, spans = q.shape[1] // k_cache.shape[2], itertools.pairwise(cu_seqlens_q.tolist())
    for (start, end), pages, length in zip(spans, block_table, seq_lens.tolist(), strict=True):
        k, v = (
            _tokens(cache, pages, length).repeat_interleave(group, 1).transpose(0, 1) for cache in (k_cache, v_cache)
        )
        scores = q[start:end].float().transpose(0, 1) @ k.mT * (scale * (k_scale or 1))
        prefix = length - (end - start)
        behind = torch.arange(end - start, device=q.device)[:, None] + prefix - torch.arange(length, device=q.device)
        if softcap is not None:
            scores = softcap * (scores / softcap).tanh()
        if alibi_slopes is not None:
            scores = scores - alibi_slopes[:, None, None] * behind.abs()
        if causal:
            scores = scores.masked_fill(behind < 0, -math.inf)
        if window is not None:
            scores = scores.masked_fill(behind >= window, -math.inf)
        own, own_lse = _softmax_times(scores, v * (v_scale or 1), sinks, q.dtype)
        y[start:end], lse[start:end] = own.transpose(0, 1), own_lse.T
    return y, lse


def mla_decode(
    q: Tensor,
    kv_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    kv_lora_rank: int,
    q_len: int,
    scale: float,
    kv_scale: float | None,
) -> tuple[Tensor, Tensor]:
    y, lse = q.new_empty(*q.shape[:2], kv_lora_rank), q.new_empty(q.shape[:2], dtype=torch.float32)
    for sequence, length in enumerate(seq_lens.tolist()):
        rows = slice(sequence * q_len, (sequence + 1) * q_len)
        cached = _tokens(kv_cache, block_table[sequence], length)
        latent, rope = cached[:, :kv_lora_rank] * (kv_scale or 1), cached[:, kv_lora_rank:] * (kv_scale or 1)
        logits = q[rows, :, :kv_lora_rank].float() @ latent.T + q[rows, :, kv_lora_rank:].float() @ rope.T
        last = torch.arange(length - q_len, length, device=q.device)[:, None, None]
        logits = logits.masked_fill(torch.arange(length, device=q.device) > last, -math.inf)
        y[rows], lse[rows] = _softmax_times(logits * scale, latent, None, q.dtype)
    return y, lse
