"""fla's RoPE and convolution, under the standard specs' argument names."""

from typing import Any

import torch
from fla.modules.causal_conv1d import causal_conv1d, causal_conv1d_update
from fla.modules.rotary import rotary_embedding
from torch import Tensor


def rotary(q: Tensor, k: Tensor, cos_sin_cache: Tensor, positions: Tensor, interleaved: bool) -> None:
    """fla takes a position for each sequence, so each token is a sequence of one chunk."""
    cos, sin = cos_sin_cache.chunk(2, 1)
    cu_seqlens = torch.arange(len(q) + 1, device=q.device)
    chunks = torch.nn.functional.pad(cu_seqlens[:-1, None], (0, 1))
    for heads in (q, k):
        rotary_embedding(heads[None], cos, sin, interleaved, True, positions, cu_seqlens, chunks)


def prefill(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    conv_states: Tensor,
    cu_seqlens: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor,
    activation: str | None,
) -> Any:
    """fla has no pool, so the states are taken out of it and put back."""
    states = conv_states[cache_indices].masked_fill(~has_initial_state[:, None, None], 0)
    y, states = causal_conv1d(x[None], weight, bias, None, states, True, activation, cu_seqlens=cu_seqlens)
    conv_states[cache_indices] = states.detach()
    return y[0]


def update(
    x: Tensor, weight: Tensor, bias: Tensor | None, conv_states: Tensor, cache_indices: Tensor, activation: str | None
) -> Any:
    y, conv_states[cache_indices] = causal_conv1d_update(x, conv_states[cache_indices], None, weight, bias, activation)
    return y
