"""Norms of each row.

A kernel may round the sum with the residual. In RMSNorm it may also round the row before the weight, as Llama does.
"""

from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, residual: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    total = _total(x, residual)
    wide = total.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * weight, total


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    """A kernel may scale a row before it subtracts the mean. Its variance must come from the centred values."""
    total = _total(x, residual)
    wide = total.float()
    mean = wide.mean(-1, keepdim=True)
    scale = ((wide - mean).square().mean(-1, keepdim=True) + eps).rsqrt()
    return (wide * scale - mean * scale) * weight + bias, total


def _total(x: Tensor, residual: Tensor | None) -> Tensor:
    return x if residual is None else (x.float() + residual).to(x.dtype)
