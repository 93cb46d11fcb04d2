"""Conch's kernels, under the standard specs' argument names. `strict` turns its own checks on."""

from typing import Any

import torch
from conch.ops.activation.silu_and_mul import silu_and_mul
from conch.ops.attention import paged_attention as paged
from conch.ops.normalization import rms_norm as norms
from conch.ops.quantization import fp8, gemm, int8
from conch.ops.vllm.reshape_and_cache import reshape_and_cache
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, residual: Tensor | None, eps: float) -> Any:
    if residual is None:
        return norms.rms_norm(x, weight, eps)
    return norms.fused_add_rms_norm(x.clone(), residual.clone(), weight, eps)


def swiglu(gate: Tensor, up: Tensor) -> Any:
    return silu_and_mul(torch.cat([gate, up], 1))


def quantize(x: Tensor, scale: Tensor, quant_dtype: torch.dtype) -> Any:
    return (int8.scaled_int8_quant if quant_dtype == torch.int8 else fp8.scaled_fp8_quant)(x, scale)


def scaled_gemm(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, dtype: torch.dtype) -> Any:
    return gemm.scaled_gemm(a, b, scale_a, scale_b.T, dtype, strict=True)


def w4a16_gemm(a: Tensor, qweight: Tensor, scales: Tensor, zeros: Tensor | None, group_size: int) -> Any:
    """It subtracts a constant from each code, and then any zero point."""
    points, constant = (None, 8) if zeros is None else (zeros.to(a.dtype), 0)
    return gemm.mixed_precision_gemm(a, qweight, scales, points, 4, constant, group_size, strict=True)


def kv_cache_write(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> None:
    reshape_and_cache(key, value, key_cache, value_cache, slot_mapping, kv_cache_dtype, k_scale, v_scale, strict=True)


def decode(q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, seq_lens: Tensor, scale: float) -> Any:
    return paged.paged_attention(q, k_cache, v_cache, block_table, seq_lens, scale=scale)
