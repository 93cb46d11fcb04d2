"""A depthwise causal convolution of packed sequences. A state holds the inputs that came before, the oldest first."""

import torch
from torch import Tensor
from torch.nn import functional

from .sequences import places


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    conv_states: Tensor,
    cu_seqlens: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor,
    activation: str | None,
    kept: int,
) -> tuple[Tensor, Tensor]:
    """Only the first `kept` columns of a state are read and written."""
    history = torch.where(has_initial_state[:, None, None], conv_states[cache_indices, :, :kept], 0)
    rows = torch.cat([x, history.mT.flatten(0, 1)])

    def window(sequence: Tensor, end: Tensor, length: int) -> Tensor:
        """[..., dim, length]: the inputs before the position `end`. Those at negative positions are in the state."""
        sequence, position = sequence[:, None], end[:, None] + torch.arange(-length, 0, device=x.device)
        return rows[position + torch.where(position < 0, len(x) + (sequence + 1) * kept, cu_seqlens[sequence])].mT

    sequence, position = places(cu_seqlens, len(x))
    y = (window(sequence, position + 1, weight.shape[1]).float() * weight).sum(-1)
    y = y if bias is None else y + bias
    [live] = (cache_indices >= 0).nonzero(as_tuple=True)
    conv_states[cache_indices[live], :, :kept] = window(live, cu_seqlens.diff()[live], kept).detach()
    return functional.silu(y) if activation else y, conv_states


def slots(padded: bool, _shares: Tensor) -> Tensor:
    """In a random order, and one is left over. With `padded`, about a third of the sequences get -1, but never all."""
    order = functional.pad(_shares[1], (0, 1), value=0.5).argsort(stable=True)[:-1]
    rank = _shares[2].argsort(stable=True)
    return order.masked_fill((rank % 3 == 1) & padded, -1).int()


def continued(cu_seqlens: Tensor, update: bool, _shares: Tensor) -> Tensor:
    """In an update every sequence has a state. So has an empty one, whose state then stays as it is."""
    return (_shares[3] < 0.5) | (cu_seqlens.diff() == 0) | update


def unread(cache_indices: Tensor, has_initial_state: Tensor) -> Tensor:
    """The slots that hold no sequence's history."""
    is_unread = has_initial_state.new_ones(len(cache_indices) + 1, 1, 1)
    return is_unread.index_fill(0, cache_indices[has_initial_state & (cache_indices >= 0)].long(), False)


def of_padding(cu_seqlens: Tensor, cache_indices: Tensor, tokens: int) -> Tensor:
    return (cache_indices < 0)[places(cu_seqlens, tokens)[0], None]
