"""Ragged queries over a paged cache. A sequence's queries are its last tokens, and the cache holds their keys too."""

import torch
from torch import Tensor

from . import packing, paging
from .attention import alibi, band


def prefill(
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
    slots = paging.slots_of(block_table, k_cache.shape[1])
    key_sequence, key_position = paging.are_before(seq_lens, slots).nonzero(as_tuple=True)
    k, v = (cache.flatten(0, 1)[slots[key_sequence, key_position]].transpose(0, 1) for cache in (k_cache, v_cache))
    k, v = paging.dequantized(k, k_scale), paging.dequantized(v, v_scale)
    queries = torch.arange(len(q), device=q.device)
    sequence = torch.searchsorted(cu_seqlens_q[1:], queries, right=True)
    position = seq_lens[sequence] - (cu_seqlens_q[sequence + 1] - queries)
    distance = position[:, None] - key_position
    visible = (sequence[:, None] == key_sequence) & band(distance, window, 0 if causal else None)
    bias = alibi(alibi_slopes, distance)
    y, lse = paging.attend_in_splits(q.transpose(0, 1), k, v, visible, scale, softcap, bias, sinks)
    return y.transpose(0, 1), lse.T


def query_offsets(tokens: int, sequences: int, split: str, _shares: Tensor) -> Tensor:
    """`decodes` gives each sequence one query while they last, and one sequence all the rest."""
    if split != "decodes":
        return packing.query_offsets(tokens, split, _shares)
    ones = torch.arange(sequences + 1, dtype=torch.int32, device=_shares.device).clamp(max=tokens)
    return ones + packing.query_offsets(max(tokens - sequences, 0), "one", _shares)


def lengths(cu_seqlens_q: Tensor, cached: int, _shares: Tensor) -> Tensor:
    """About half the sequences have a cached prefix. Even one with no query has a key."""
    return packing.key_offsets(cu_seqlens_q, cached, _shares).diff().clamp(min=1)


def table(seq_lens: Tensor, page_size: int, shared: int, _places: Tensor) -> Tensor:
    return paging.table(seq_lens, page_size, shared, _places)


def most_keys(seq_lens: Tensor) -> int:
    return int(seq_lens.max())
