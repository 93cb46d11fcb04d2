"""torch's own kernels."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool, backend: str) -> Tensor:
    with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def flex(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    y: Tensor = _compiled_flex()(q, k, v, _hide_later if causal else None, enable_gqa=True)
    return y


def _hide_later(score: Tensor, batch: Tensor, head: Tensor, row: Tensor, column: Tensor) -> Tensor:
    return torch.where(column <= row, score, -torch.inf)


@functools.cache
def _compiled_flex() -> Any:
    from torch.nn.attention.flex_attention import flex_attention  # slow to import

    return torch.compile(flex_attention, fullgraph=True, dynamic=False)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(logits, target, reduction="none")
