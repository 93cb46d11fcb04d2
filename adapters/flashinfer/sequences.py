"""FlashInfer's RoPE and convolution, under the standard specs' argument names."""

from typing import Any

import flashinfer
from torch import Tensor


def rotary(q: Tensor, k: Tensor, cos_sin_cache: Tensor, positions: Tensor, interleaved: bool) -> None:
    """FlashInfer cuts its arguments into heads with `view`, which leaves these as they are."""
    flashinfer.apply_rope_with_cos_sin_cache_inplace(positions, q, k, q.shape[2], cos_sin_cache, not interleaved)


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    conv_states: Tensor,
    cu_seqlens: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor,
    update: bool,
) -> Any:
    from flashinfer.mamba.causal_conv1d import causal_conv1d_fn, causal_conv1d_update  # only in later releases

    if update:
        return causal_conv1d_update(x, weight, conv_states, cache_indices, bias=bias)
    return causal_conv1d_fn(x, weight, conv_states, cu_seqlens, cache_indices, has_initial_state, bias=bias)
