"""FlashInfer's kernels, under the standard specs' argument names."""

from typing import Any

import flashinfer
import torch
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, residual: Tensor | None, eps: float) -> Any:
    if residual is None:
        return flashinfer.rmsnorm(x, weight, eps)
    y, total = x.clone(), residual.clone()
    flashinfer.fused_add_rmsnorm(y, total, weight, eps)
    return y, total


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Any:
    return flashinfer.norm.layernorm(x, weight.float(), bias.float(), eps)


def softmax(x: Tensor) -> Any:
    return flashinfer.sampling.softmax(x)


def sample(logits: Tensor, k: int, p: float, seed: int) -> Any:
    return flashinfer.sampling.top_k_top_p_sampling_from_logits(logits.float(), k, p, seed=seed, offset=0).long()


class Decoder:
    """A wrapper whose page tables stay at one address, so that a graph can replay it."""

    def __init__(self, workspace: Tensor, batch: int, _width: int) -> None:
        sizes = (batch + 1, batch * _width, batch)
        self.starts, self.pages, self.last_lengths = (workspace.new_zeros(size, dtype=torch.int32) for size in sizes)
        self.wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace, "NHD", True, False, self.starts, self.pages, self.last_lengths
        )


def plan(decoder: Decoder, q: Tensor, k_cache: Tensor, block_table: Tensor, seq_lens: Tensor, scale: float) -> None:
    _, page_size, kv_heads, size = k_cache.shape
    counts = (seq_lens + page_size - 1) // page_size
    starts = torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=torch.int32)])
    pages = block_table[torch.arange(block_table.shape[1], device=q.device) < counts[:, None]]
    last_lengths = (seq_lens - 1) % page_size + 1
    decoder.wrapper.plan(
        starts, pages, last_lengths, q.shape[1], kv_heads, size, page_size, q_data_type=q.dtype, sm_scale=scale
    )


def decode(
    decoder: Decoder,
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k_new: Tensor | None,
    v_new: Tensor | None,
    seq_lens: Tensor,
) -> Any:
    if k_new is not None:
        sequences = torch.arange(len(q), dtype=torch.int32, device=q.device)
        tables = decoder.pages, decoder.starts, decoder.last_lengths
        flashinfer.append_paged_kv_cache(k_new, v_new, sequences, seq_lens - 1, (k_cache, v_cache), *tables)
    return decoder.wrapper.run(q, (k_cache, v_cache))
