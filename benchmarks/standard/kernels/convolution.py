"""A causal convolution in plain torch. The corpus plants faults in it."""

import itertools

import torch
from torch import Tensor


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    conv_states: Tensor,
    cu_seqlens: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor,
    activation: str | None,
    update: bool,
) -> Tensor:
    def advance(inputs: Tensor, slots: Tensor, has_history: Tensor) -> Tensor:
        """Sequences of one length, as [sequences, dim, tokens]."""
        is_live, tokens, width = slots >= 0, inputs.shape[2], weight.shape[1]
        history = conv_states[slots].masked_fill(~has_history[:, None, None], 0)
        row = torch.cat([history[..., 1 - width :], inputs], 2).float()
        conv_states[slots[is_live]] = torch.cat([history, inputs], 2)[is_live, :, tokens:]
        y = row.new_zeros(inputs.shape) if bias is None else bias.float()[:, None]
        for tap in range(width):
            y = y + row[..., tap : tap + tokens] * weight[:, tap, None]
        return (y * y.sigmoid() if activation == "silu" else y).to(x.dtype)

    if update:
        return advance(x[..., None], cache_indices, has_initial_state)[..., 0]
    spans = enumerate(itertools.pairwise(cu_seqlens.tolist()))
    parts = [advance(x[a:b].T[None], cache_indices[i, None], has_initial_state[i, None]) for i, (a, b) in spans]
    return torch.cat(parts, 2)[0].T
