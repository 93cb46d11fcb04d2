"""vLLM's Triton kernels for a paged cache, called as its own attention back ends call them."""

import torch
import triton
from torch import Tensor
from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd
from vllm.v1.attention.ops.triton_unified_attention import unified_attention
from vllm.v1.kv_cache_interface import KVQuantMode

_SEGMENTS = 16  # into which the keys are split, if there are few queries
_LEAST_GRID = 128  # programs, under which that is done
_KEYS_OF_A_SPLIT = 512
_KEYS_OF_A_TILE = 32


def _on_device(scale: float | None, like: Tensor) -> Tensor:
    return like.new_full([1], scale or 1, dtype=torch.float32)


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
    window: int | None,
    scale: float,
    softcap: float | None,
    alibi_slopes: Tensor | None,
    sinks: Tensor | None,
    k_scale: float | None,
    v_scale: float | None,
    padded_table: bool,
) -> Tensor:
    if padded_table:  # it looks up the page of every key of a tile, even past the end of the sequence
        block_table = torch.nn.functional.pad(block_table, (0, _KEYS_OF_A_TILE))
    y, segments = q.new_empty(q.shape), (min(len(q), _LEAST_GRID), q.shape[1], _SEGMENTS)
    unified_attention(
        q,
        k_cache,
        v_cache,
        y,
        cu_seqlens_q=cu_seqlens_q,
        max_seqlen_q=max_seqlen_q,
        seqused_k=seq_lens,
        max_seqlen_k=max_seqlen_k,
        softmax_scale=scale,
        causal=causal,
        window_size=(-1, -1) if window is None else (window - 1, 0),
        block_table=block_table,
        softcap=softcap or 0,
        q_descale=None,
        k_descale=_on_device(k_scale, q),
        v_descale=_on_device(v_scale, q),
        kv_quant_mode=KVQuantMode.NONE if k_scale is None else KVQuantMode.FP8_PER_TENSOR,
        alibi_slopes=alibi_slopes,
        sinks=sinks,
        seq_threshold_3D=_LEAST_GRID // k_cache.shape[2],
        num_par_softmax_segments=_SEGMENTS,
        softmax_segm_output=q.new_empty(*segments, triton.next_power_of_2(q.shape[2]), dtype=torch.float32),
        softmax_segm_max=q.new_empty(segments, dtype=torch.float32),
        softmax_segm_expsum=q.new_empty(segments, dtype=torch.float32),
    )
    return y


def mla(
    q: Tensor,
    kv_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    kv_lora_rank: int,
    q_len: int,
    scale: float,
    kv_scale: float | None,
) -> tuple[Tensor, Tensor]:
    if q_len > 1:  # each query becomes a sequence of its own
        block_table = block_table.repeat_interleave(q_len, 0)
        seq_lens = (seq_lens[:, None] + torch.arange(1 - q_len, 1, dtype=seq_lens.dtype, device=q.device)).flatten()
    k, page_size, stored = kv_cache[:, :, None], kv_cache.shape[1], _on_device(kv_scale, q)
    splits = triton.next_power_of_2(max(block_table.shape[1] * page_size // _KEYS_OF_A_SPLIT, 1))
    y, lse = q.new_empty(*q.shape[:2], kv_lora_rank), q.new_empty(q.shape[:2], dtype=torch.float32)
    parts = q.new_empty(*q.shape[:2], splits, kv_lora_rank + 1, dtype=torch.float32)
    tensors = q, k, k[..., :kv_lora_rank], y, lse, block_table, seq_lens, parts
    decode_attention_fwd(*tensors, splits, scale, page_size, k_scale=stored, v_scale=stored, is_mla=True)
    return y, lse
