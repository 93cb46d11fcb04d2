"""vLLM's Triton kernels for Mamba, under the standard specs' argument names."""

import itertools
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.mamba.ops import triton_helpers
from vllm.model_executor.layers.mamba.ops.causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from vllm.model_executor.layers.mamba.ops.ssd_combined import mamba_chunk_scan_combined_varlen

_PADDING = -1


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
    tables = cu_seqlens, cache_indices, has_initial_state
    return causal_conv1d_fn(x.T, weight, bias, conv_states, *tables, activation, null_block_id=_PADDING).T


def update(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    conv_states: Tensor,
    cache_indices: Tensor,
    activation: str | None,
    y: Tensor,
) -> None:
    causal_conv1d_update(x, conv_states, weight, bias, activation, cache_indices, null_block_id=_PADDING, out=y)


def chunk_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    dt_softplus: bool,
    initial_states: Tensor | None,
    cu_seqlens: Tensor,
    chunk_size: int,
) -> Any:
    """Its tables say where each chunk starts, which is each sequence's last, and to which sequence each belongs."""
    triton_helpers._autotuned_configs.clear()  # or it would launch each tuner once, and only one config be judged
    starts = [range(start, end, chunk_size) for start, end in itertools.pairwise(cu_seqlens.tolist())]
    lists = (
        [*itertools.chain(*starts), x.shape[1]],
        [count - 1 for count in itertools.accumulate(map(len, starts))],
        [sequence for sequence, own in enumerate(starts) for _ in own],
    )
    tables = [torch.tensor(table, dtype=torch.int32, device=x.device) for table in lists]
    y = x.new_empty(x.shape)
    options = {"D": D, "z": None if z is None else z[0], "dt_bias": dt_bias, "initial_states": initial_states}
    final_states = mamba_chunk_scan_combined_varlen(
        *(x[0], dt[0], A, B[0], C[0], chunk_size, cu_seqlens, *tables, y[0]),
        dt_softplus=dt_softplus,
        state_dtype=torch.float32,
        **options,
    )
    return y, final_states
