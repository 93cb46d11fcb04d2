"""Released kernels of several kinds behind one signature, and their formulas."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def norm(x: Tensor, w: Tensor) -> Tensor:
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w[0, 0, 0]).to(x.dtype)


def reference(x: Tensor, w: Tensor, library: str) -> Tensor:
    if library == "cublas":
        return x @ w
    if library == "cudnn":
        return functional.conv2d(x, w[0, :, :8, :3][:, :, :, None].expand(8, 8, 3, 3), padding=1)
    if library == "inductor":
        return norm(x, w)
    if library == "triton":
        return x + w[0, 0, 0]
    return (x @ w.expand(len(x), -1, -1, -1).mT / 8).softmax(-1) @ w


def kernel(x: Tensor, w: Tensor, library: str) -> Tensor:
    if library in ("cublas", "cudnn"):
        return reference(x, w, library)
    if library == "inductor":
        return _compiled()(x, w)
    if library == "triton":
        y = torch.empty_like(x)
        _autotuned()[lambda meta: (-(-x.numel() // meta["block"]),)](x, w, y, x.numel())
        return y
    keys = w.expand(len(x), -1, -1, -1).contiguous()
    with sdpa_kernel(getattr(SDPBackend, f"{library.removeprefix('sdpa_').upper()}_ATTENTION")):
        return functional.scaled_dot_product_attention(x, keys, keys)


@functools.cache
def _compiled() -> Callable[[Tensor, Tensor], Tensor]:
    return torch.compile(norm)


@functools.cache
def _autotuned() -> Any:
    from .autotuned import add_row

    return add_row
