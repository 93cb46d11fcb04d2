"""Decoding over a paged cache. Token t of sequence s is in the page block_table[s, t // page_size]."""

from typing import Any

import torch
from torch import Tensor

from .attention import attend

_INEXACT = 2**0.5


def decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k_new: Tensor | None,
    v_new: Tensor | None,
    block_table: Tensor,
    seq_lens: Tensor,
    scale: float,
    k_scale: float | None = None,
    v_scale: float | None = None,
) -> dict[str, Tensor]:
    slots = slots_of(block_table, k_cache.shape[1])
    if k_new is not None and v_new is not None:
        last = slots.gather(1, seq_lens[:, None].long() - 1)[:, 0]
        k_cache.flatten(0, 1)[last], v_cache.flatten(0, 1)[last] = k_new, v_new
    k, v = (cache.flatten(0, 1)[slots].transpose(1, 2) for cache in (k_cache, v_cache))
    k, v = dequantized(k, k_scale), dequantized(v, v_scale)
    y, _ = attend_in_splits(q[:, :, None], k, v, are_before(seq_lens, slots)[:, None, None], scale)
    return {"y": y[:, :, 0], "k_cache": k_cache, "v_cache": v_cache}


def dequantized(cached: Tensor, scale: float | None) -> Tensor:
    """Only an FP8 cache has a scale."""
    return cached.float() if scale is None else cached.float() * scale


def attend_in_splits(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    """As `attend`, for kernels that split the keys and store each split's result in q's dtype before they merge them.

    Where terms add up, that costs one more rounding of y, which the cast permits. Where the splits cancel, it costs
    about one rounding of each value. The factor permits that, since `auto` never rounds what is exact.
    """
    y, lse = attend(q.float(), k, v * _INEXACT, *others, dtype=q.dtype)
    return (y / _INEXACT).to(q.dtype).float(), lse


def slots_of(block_table: Tensor, page_size: int) -> Tensor:
    """[batch, tokens]: each token's place among all the pages' slots."""
    return (block_table[..., None].long() * page_size + torch.arange(page_size, device=block_table.device)).flatten(1)


def are_before(ends: Tensor, places: Tensor) -> Tensor:
    return torch.arange(places.shape[1], device=places.device) < ends[:, None]


def _longest(lengths: Tensor) -> Tensor:
    """Its index, or none for an empty batch."""
    return lengths.argsort(stable=True)[-1:]


def lengths(longest: int, _shares: Tensor) -> Tensor:
    drawn = (_shares[:, -1].double() * longest).int() + 1
    return drawn.index_fill(0, _longest(drawn), longest)


def table(seq_lens: Tensor, page_size: int, shared: int, _shares: Tensor) -> Tensor:
    """Pages lie in a random order. Page 0 is never used, and fills the table past each sequence's end."""
    pages = _shares[:, :-1].flatten().argsort(stable=True).view_as(_shares[:, :-1]) + 1
    before_the_last = (seq_lens - 1) // page_size
    of_the_longest = pages[_longest(seq_lens)]  # no other's will do: a last page is written, so it is never shared
    pages = torch.where(are_before(before_the_last.clamp(max=shared), pages), of_the_longest, pages)
    return (pages * are_before(before_the_last + 1, pages)).int()


def unfilled(block_table: Tensor, seq_lens: Tensor, page_size: int, append: bool = False) -> Tensor:
    """The slots that hold no token before the call."""
    slots = slots_of(block_table, page_size)
    is_unfilled = torch.ones(slots.numel() + page_size, dtype=torch.bool, device=slots.device)
    return is_unfilled.index_fill(0, slots[are_before(seq_lens - int(append), slots)], False).view(-1, page_size, 1, 1)
