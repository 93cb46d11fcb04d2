"""conch's attention for ragged queries over a paged cache."""

from typing import Any

import torch
from conch.ops.attention.varlen_attention import varlen_attention
from torch import Tensor


def prefill(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
    scale: float,
    softcap: float | None,
    k_scale: float | None,
    v_scale: float | None,
) -> Any:
    fp8: dict[str, Any] = {}
    if k_scale is not None and v_scale is not None:
        scales = {"q_scale": 1, "k_scale": k_scale, "v_scale": v_scale}
        fp8 = {name: q.new_full([1], value, dtype=torch.float32) for name, value in scales.items()}
        fp8["kv_cache_dtype"] = "fp8"
    lengths = cu_seqlens_q, max_seqlen_q, seq_lens, max_seqlen_k
    options = {"causal": causal, "scale": scale, "softcap": softcap or 0.0, "strict": True}
    return varlen_attention(q, k_cache, v_cache, *lengths, block_table, **options, **fp8)
