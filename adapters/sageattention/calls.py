"""SageAttention's kernels, under the standard specs' argument names."""

from typing import Any

from sageattention import sageattn, sageattn_varlen
from torch import Tensor


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, smooth_k: bool) -> Any:
    return sageattn(q, k, v, is_causal=causal, sm_scale=scale, smooth_k=smooth_k)


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
    scale: float,
) -> Any:
    lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    return sageattn_varlen(q, k, v, *lengths, is_causal=causal, sm_scale=scale, smooth_k=False)
