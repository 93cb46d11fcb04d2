"""FlashInfer's append to a paged cache."""

import flashinfer
import torch
from torch import Tensor


def kv_cache_write(key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor) -> None:
    """It takes positions in sequences. In one sequence that has every page in order, a position is a slot."""
    pages, page_size = key_cache.shape[:2]
    positions = slot_mapping.to(torch.int32, memory_format=torch.contiguous_format, copy=True)
    every_page = torch.arange(pages, dtype=torch.int32, device=key.device)
    starts, last_length = every_page[:2] * pages, every_page.new_full([1], page_size)
    sequences, caches = torch.zeros_like(positions), (key_cache, value_cache)
    flashinfer.append_paged_kv_cache(key, value, sequences, positions, caches, every_page, starts, last_length)
