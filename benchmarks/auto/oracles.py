"""Formulas in the inputs' dtype, as people write them. Run as they stand, they are "eager PyTorch"."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def scaled_matmul(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return (a.float() * a_scale) @ (b.float() * b_scale)


def scores(q: Tensor, k: Tensor, is_causal: bool) -> Tensor:
    values = q @ k.mT / math.sqrt(q.shape[-1])
    later = torch.ones(values.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return values.masked_fill(later, -math.inf) if is_causal else values


def attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool = False) -> Tensor:
    return scores(q, k, is_causal).softmax(-1) @ v


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def llama_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    """Rounds before the weight."""
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * weight


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def swiglu(a: Tensor, b: Tensor) -> Tensor:
    return functional.silu(a) * b


def geglu(a: Tensor, b: Tensor) -> Tensor:
    return functional.gelu(a, approximate="tanh") * b


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def quantize(x: Tensor) -> Tensor:
    wide = x.float()
    return (wide / (wide.abs().amax(-1, keepdim=True) / 127)).round().clamp(-127, 127).to(torch.int8)
