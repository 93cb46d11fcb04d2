"""Multi-head latent attention, with its projections absorbed. All heads share one key, which starts with the value."""

import torch
from torch import Tensor

from . import paging


def decode(
    q: Tensor,
    kv_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    kv_lora_rank: int,
    q_len: int,
    scale: float,
    kv_scale: float | None,
) -> tuple[Tensor, Tensor]:
    """A sequence's queries are its last `q_len` tokens, and each sees the keys up to its own."""
    tokens, heads, size = q.shape
    slots = paging.slots_of(block_table, kv_cache.shape[1])
    k = paging.dequantized(kv_cache.flatten(0, 1)[slots], kv_scale)[:, None]
    ends = seq_lens[:, None] + torch.arange(1 - q_len, 1, device=q.device).repeat_interleave(heads)
    visible = torch.arange(slots.shape[1], device=q.device) < ends[:, None, :, None]
    rows = q.reshape(len(seq_lens), 1, q_len * heads, size)  # as one head, so that k is not repeated
    y, lse = paging.attend_in_splits(rows, k, k[..., :kv_lora_rank], visible, scale)
    return y.reshape(tokens, heads, kv_lora_rank), lse.reshape(tokens, heads)


def lengths(longest: int, q_len: int, _shares: Tensor) -> Tensor:
    return paging.lengths(longest, _shares).clamp(min=q_len)


def unfilled(block_table: Tensor, seq_lens: Tensor, page_size: int) -> Tensor:
    return paging.unfilled(block_table, seq_lens, page_size)[..., 0]
