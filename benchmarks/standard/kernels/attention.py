"""Attention in plain torch. The corpus plants faults in it."""

import itertools
import math

import torch
from torch import Tensor


def _attend(q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int | None, scale: float) -> tuple[Tensor, Tensor]:
    (heads, queries), (kv_heads, keys) = q.shape[-3:-1], k.shape[-3:-1]
    # The backward pass of an `index_select` would add with atomics, and so vary.
    k, v = (x.float().unsqueeze(-3).expand(*x.shape[:-2], heads // kv_heads, -1, -1).flatten(-4, -3) for x in (k, v))
    scores = q.float() @ k.mT * scale
    last = torch.arange(queries, device=q.device)[:, None] + keys - queries
    if causal:
        scores = scores.masked_fill(torch.arange(keys, device=q.device) > last, -math.inf)
    if window is not None:
        scores = scores.masked_fill(torch.arange(keys, device=q.device) <= last - window, -math.inf)
    largest = scores.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)
    weights = (scores - largest).exp()
    total = weights.sum(-1, keepdim=True)
    y = weights @ v / torch.where(total == 0, 1, total)
    return y.to(q.dtype), (largest + total.detach().log())[..., 0]


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int | None, scale: float) -> tuple[Tensor, Tensor]:
    return _attend(q, k, v, causal, window, scale)


def varlen_attention(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, causal: bool, scale: float
) -> Tensor:
    spans = [[slice(*pair) for pair in itertools.pairwise(ends.tolist())] for ends in (cu_seqlens_q, cu_seqlens_k)]
    parts = []
    for queries, keys in zip(*spans, strict=True):
        if queries.start == queries.stop:
            continue
        own_q, own_k, own_v = (tensor.transpose(0, 1) for tensor in (q[queries], k[keys], v[keys]))
        parts.append(_attend(own_q, own_k, own_v, causal, None, scale)[0].transpose(0, 1))
    return torch.cat(parts) if parts else q + k.sum() + v.sum()  # with no token, it still joins autograd's graph


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k_new: Tensor | None,
    v_new: Tensor | None,
    block_table: Tensor,
    seq_lens: Tensor,
    scale: float,
) -> Tensor:
    page_size, group = k_cache.shape[1], q.shape[1] // k_cache.shape[2]
    if k_new is not None and v_new is not None:
        position = seq_lens.long() - 1
        page = block_table.gather(1, position[:, None] // page_size)[:, 0]
        k_cache[page, position % page_size], v_cache[page, position % page_size] = k_new, v_new
    k, v = (cache[block_table].flatten(1, 2).float().repeat_interleave(group, 2) for cache in (k_cache, v_cache))
    is_past_the_end = (torch.arange(k.shape[1], device=q.device) >= seq_lens[:, None])[..., None]
    v = v.masked_fill(is_past_the_end[..., None], 0)
    logits = (q.float()[:, None] * k).sum(-1).masked_fill(is_past_the_end, -math.inf) * scale
    return (logits.softmax(1)[..., None] * v).sum(1).to(q.dtype)
