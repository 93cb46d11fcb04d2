"""Sequences that are packed end to end along dimension 1, and their chunks."""

import torch
from torch import Tensor
from torch.nn import functional

from .packing import run_lengths


def offsets(tokens: int, split: str, _shares: Tensor) -> Tensor:
    """A sequence is empty only under the split `some_empty`. An `update` is even."""
    least = int(split != "some_empty")
    lengths = least + run_lengths(tokens - least * _shares.shape[1], split.replace("update", "even"), _shares[0])
    return functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))


def places(cu_seqlens: Tensor, tokens: int) -> tuple[Tensor, Tensor]:
    """Each token's sequence, and its position in that."""
    every = torch.arange(tokens, device=cu_seqlens.device)
    sequence = torch.searchsorted(cu_seqlens[1:], every, right=True)
    return sequence, every - cu_seqlens[sequence]


class Chunks:
    """Between [batch, tokens, heads, size] and [sequences, heads, chunks, length, size], which is padded with zeros."""

    def __init__(self, like: Tensor, cu_seqlens: Tensor | None, longest_chunk: int) -> None:
        self.batch, self.tokens = like.shape[:2]
        if cu_seqlens is None:
            cu_seqlens = torch.arange(self.batch + 1, device=like.device) * self.tokens
        longest = max([1, *cu_seqlens.diff().tolist()])
        self.length = min(longest, longest_chunk)
        self.shape = (len(cu_seqlens) - 1, -(-longest // self.length) * self.length)
        self.places = places(cu_seqlens, self.batch * self.tokens)

    def cut(self, x: Tensor, heads: int) -> Tensor:
        """In fp32, with each head repeated until there are so many."""
        x = x.float().repeat_interleave(heads // x.shape[2], 2).flatten(0, 1)
        padded = x.new_zeros(*self.shape, *x.shape[1:]).index_put(self.places, x)
        return torch.unflatten(padded.transpose(1, 2), 2, (-1, self.length))

    def join(self, x: Tensor) -> Tensor:
        return torch.unflatten(x.flatten(2, 3).transpose(1, 2)[self.places], 0, (self.batch, self.tokens))


def running_sums(chunks: Tensor) -> Tensor:
    """Along a whole sequence, so that their errors reach as far as a kernel's do, however long its own chunks are."""
    return chunks.flatten(2, 3).cumsum(2).view(chunks.shape)


def decays(sums: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From a chunk's start to token i; from token j to token i, as [..., i, j, size]; and from i to the chunk's end.

    `sums` are the running sums of each token's log of a decay.
    """
    at_the_end = sums[:, :, :, -1:]
    at_the_start = functional.pad(at_the_end[:, :, :-1], (0, 0, 0, 0, 1, 0))
    order = torch.arange(sums.shape[3], device=sums.device)
    between = (sums.unsqueeze(4) - sums.unsqueeze(3)).masked_fill((order > order[:, None])[..., None], -torch.inf)
    return (sums - at_the_start).exp(), between.exp(), (at_the_end - sums).exp()


def with_rounded_gradient(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The same values. Under `auto`, a kernel may round their gradient to the dtype, as it does by a product in it."""
    return x.detach() + (x - x.detach()).to(dtype)
