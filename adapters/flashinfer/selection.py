"""FlashInfer's top-k and joint sampling, under the standard specs' argument names."""

from typing import Any

import flashinfer
from torch import Tensor


def topk(x: Tensor, k: int, sorted: bool) -> Any:
    return flashinfer.top_k(x, k, sorted=sorted, deterministic=True)


def sample_jointly(logits: Tensor, k: int, p: float, seed: int) -> Any:
    sample = flashinfer.sampling.top_k_top_p_sampling_from_logits
    return sample(logits.float(), k, p, filter_apply_order="joint", seed=seed, offset=0).long()
