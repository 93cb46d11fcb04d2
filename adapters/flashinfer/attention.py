"""FlashInfer's wrappers for a paged cache. Each keeps its page tables at one address, so that a graph can replay it."""

from typing import Any

import flashinfer
import torch
from torch import Tensor


def _buffers(workspace: Tensor, *sizes: int) -> list[Tensor]:
    return [workspace.new_zeros(size, dtype=torch.int32) for size in sizes]


def _packed_table(block_table: Tensor, seq_lens: Tensor, page_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Where each sequence's pages start, all the pages end to end, and the tokens in each last page."""
    counts = (seq_lens + page_size - 1) // page_size
    starts = torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=torch.int32)])
    pages = block_table[torch.arange(block_table.shape[1], device=counts.device) < counts[:, None]]
    return starts, pages, (seq_lens - 1) % page_size + 1


class Decoder:
    def __init__(self, workspace: Tensor, batch: int, _width: int) -> None:
        self.starts, self.pages, self.last_lengths = _buffers(workspace, batch + 1, batch * _width, batch)
        self.wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace, "NHD", True, False, self.starts, self.pages, self.last_lengths
        )


def plan_decode(
    decoder: Decoder, q: Tensor, k_cache: Tensor, block_table: Tensor, seq_lens: Tensor, scale: float
) -> None:
    _, page_size, kv_heads, size = k_cache.shape
    table, dtypes = (
        _packed_table(block_table, seq_lens, page_size),
        {"q_data_type": q.dtype, "kv_data_type": k_cache.dtype},
    )
    decoder.wrapper.plan(*table, q.shape[1], kv_heads, size, page_size, sm_scale=scale, **dtypes)


def decode(
    decoder: Decoder,
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k_new: Tensor | None,
    v_new: Tensor | None,
    seq_lens: Tensor,
    k_scale: float | None,
    v_scale: float | None,
) -> Any:
    if k_new is not None:
        sequences = torch.arange(len(q), dtype=torch.int32, device=q.device)
        tables = decoder.pages, decoder.starts, decoder.last_lengths
        flashinfer.append_paged_kv_cache(k_new, v_new, sequences, seq_lens - 1, (k_cache, v_cache), *tables)
    return decoder.wrapper.run(q, (k_cache, v_cache), k_scale=k_scale, v_scale=v_scale)


def prefill_wrapper(workspace: Tensor, sequences: int, _width: int) -> Any:
    buffers = _buffers(workspace, sequences + 1, sequences + 1, sequences * _width, sequences)
    return flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, "NHD", True, *buffers, backend="fa2")


def plan_prefill(
    wrapper: Any,
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    cu_seqlens_q: Tensor,
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
) -> None:
    _, page_size, kv_heads, size = k_cache.shape
    wrapper.plan(
        cu_seqlens_q,
        *_packed_table(block_table, seq_lens, page_size),
        q.shape[1],
        kv_heads,
        size,
        page_size,
        causal=causal,
        sm_scale=scale,
        window_left=-1 if window is None else window - 1,
        logits_soft_cap=softcap,
        q_data_type=q.dtype,
        kv_data_type=k_cache.dtype,
    )


def prefill(
    wrapper: Any,
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    return_lse: bool,
    k_scale: float | None,
    v_scale: float | None,
) -> Any:
    return wrapper.run(q, (k_cache, v_cache), k_scale=k_scale, v_scale=v_scale, return_lse=return_lse, lse_base="ln")


def mla_wrapper(workspace: Tensor, batch: int, _width: int, backend: str) -> Any:
    buffers = _buffers(workspace, batch + 1, batch + 1, batch * _width, batch)
    return flashinfer.mla.BatchMLAPagedAttentionWrapper(workspace, True, *buffers, backend=backend)


def plan_mla(
    wrapper: Any,
    q: Tensor,
    kv_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    kv_lora_rank: int,
    q_len: int,
    scale: float,
    return_lse: bool,
    kv_scale: float | None,
) -> None:
    _, page_size, size = kv_cache.shape
    starts, pages, _ = _packed_table(block_table, seq_lens, page_size)
    query_starts = torch.arange(0, len(q) + 1, q_len, dtype=torch.int32, device=q.device)
    wrapper.plan(
        metadata=flashinfer.mla.MLAPlanMetadata.csr(query_starts, starts, pages, seq_lens),
        num_heads=q.shape[1],
        head_dim_ckv=kv_lora_rank,
        head_dim_kpe=size - kv_lora_rank,
        page_size=page_size,
        causal=q_len > 1,
        sm_scale=scale,
        q_data_type=q.dtype,
        kv_data_type=kv_cache.dtype,
        lse_mode="basee" if return_lse else "none",
        scale_mode="default" if kv_scale is None else "kv-per-tensor",
    )


def mla(wrapper: Any, q: Tensor, kv_cache: Tensor, return_lse: bool, kv_scale: float | None) -> Any:
    lse = {"return_lse": return_lse, "return_lse_base_on_e": return_lse}
    return wrapper.run(query=q, kv_cache=kv_cache, ckv_scale=kv_scale, kpe_scale=kv_scale, **lse)
