"""FlashInfer's kernels, under the standard specs' argument names."""

from typing import Any

import flashinfer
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
