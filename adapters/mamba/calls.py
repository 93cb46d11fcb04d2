"""The scans of mamba-ssm, under the standard spec's argument names."""

from typing import Any

import torch
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined
from torch import Tensor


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
    cu_seqlens: Tensor | None,
    chunk_size: int,
) -> Any:
    options: dict[str, Any] = {"dt_softplus": dt_softplus, "return_final_states": cu_seqlens is None}
    if cu_seqlens is not None:
        seq_idx = torch.searchsorted(cu_seqlens[1:], torch.arange(x.shape[1], device=x.device), right=True).int()
        options |= {"seq_idx": seq_idx[None], "cu_seqlens": cu_seqlens, "return_varlen_states": True}
    y, final_states = mamba_chunk_scan_combined(x, dt, A, B, C, chunk_size, D, z, dt_bias, initial_states, **options)
    return y, final_states.float()
