"""Cut a number of rows into runs: an expert's tokens, or a sequence's."""

import torch
from torch import Tensor


def run_lengths(total: int, split: str, shares: Tensor) -> Tensor:
    """`shares` has a random number from 0 to 1 for each run. Whole numbers keep the result the same on every device."""
    drawn = (shares * 16).long() + 1
    weights = {
        "even": torch.ones_like(drawn),
        "uneven": drawn**4,
        "some_empty": drawn
        * (drawn >= drawn.median())
        * (torch.arange(len(drawn), device=drawn.device) != _emptied(drawn)),
        "one": torch.arange(len(drawn), device=drawn.device) == drawn.argmax(),
    }[split]
    ends = weights.cumsum(0) * total // weights.sum()
    return ends.diff(prepend=ends.new_zeros(1)).int()


def _emptied(drawn: Tensor) -> int:
    """The first run or the last, where a kernel's search is likeliest to go wrong. Never the largest."""
    end = 0 if drawn[0] <= drawn[-1] else len(drawn) - 1
    return -1 if end == drawn.argmax() else end


def _offsets(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=torch.int32)])


def query_offsets(tokens: int, split: str, _shares: Tensor) -> Tensor:
    return _offsets(run_lengths(tokens, split, _shares[0]))


def key_offsets(cu_seqlens_q: Tensor, cached: int, _shares: Tensor) -> Tensor:
    """No sequence has fewer keys than queries."""
    return cu_seqlens_q + _offsets(run_lengths(cached, "some_empty", _shares[1]))


def most_queries(cu_seqlens_q: Tensor) -> int:
    return int(cu_seqlens_q.diff().max())


def most_keys(cu_seqlens_k: Tensor) -> int:
    return int(cu_seqlens_k.diff().max())
