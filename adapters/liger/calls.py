"""Liger's kernels, under the standard specs' argument names.

Unless `in_place`, they get copies of the tensors that they overwrite.
"""

from typing import Any

from liger_kernel.transformers import functional
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, residual: Tensor | None, eps: float, in_place: bool) -> Any:
    if residual is None:
        return functional.liger_rms_norm(x, weight, eps, casting_mode="gemma", in_place=in_place)
    return functional.liger_fused_add_rms_norm(x, residual, weight, eps, casting_mode="gemma", in_place=in_place)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Any:
    return functional.liger_layer_norm(x, weight, bias, eps)


def softmax(x: Tensor) -> Any:
    return functional.liger_softmax(x)


def swiglu(gate: Tensor, up: Tensor, in_place: bool) -> Any:
    return functional.liger_swiglu(gate, up) if in_place else functional.liger_swiglu(gate.clone(), up.clone())


def cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, reduction: str, in_place: bool
) -> Any:
    return functional.liger_cross_entropy(
        logits if in_place else logits.clone(),
        target,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        reduction=reduction,
    )
