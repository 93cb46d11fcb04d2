"""fla's norms, activations and losses, under the standard specs' argument names."""

from typing import Any

import torch
from fla.modules import activations
from fla.modules.fused_cross_entropy import FusedCrossEntropyLoss
from fla.modules.norm import layernorm
from fla.ops.utils import softmax_bwd, softmax_fwd
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, residual: Tensor | None, eps: float) -> Any:
    return layernorm.rms_norm(x, weight, None, residual, eps, prenorm=residual is not None)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, eps: float) -> Any:
    return layernorm.layer_norm(x, weight, bias, residual, eps, prenorm=residual is not None)


def swiglu(gate: Tensor, up: Tensor) -> Any:
    return activations.swiglu(gate, up)


class _Softmax(torch.autograd.Function):
    """fla has the two passes as plain functions."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Any:
        context.save_for_backward(y := softmax_fwd(x, dtype=x.dtype))
        return y

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        [y] = context.saved_tensors
        return softmax_bwd(y, upstream[0], dtype=y.dtype)


def softmax(x: Tensor) -> Any:
    return _Softmax.apply(x)


def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, reduction: str) -> Any:
    return FusedCrossEntropyLoss(ignore_index, reduction, label_smoothing)(logits, target)
