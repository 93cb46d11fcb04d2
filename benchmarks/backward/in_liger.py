"""Liger's kernels, as released, and again on copies of the tensors that they overwrite."""

from liger_kernel.transformers import functional
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, eps: float, in_place: bool) -> Tensor:
    y: Tensor = functional.liger_rms_norm(x, weight, eps, casting_mode="gemma", in_place=in_place)
    return y


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    y: Tensor = functional.liger_layer_norm(x, weight, bias, eps)
    return y


def softmax(x: Tensor) -> Tensor:
    y: Tensor = functional.liger_softmax(x)
    return y


def swiglu(gate: Tensor, up: Tensor, in_place: bool) -> Tensor:
    y: Tensor = functional.liger_swiglu(gate, up) if in_place else functional.liger_swiglu(gate.clone(), up.clone())
    return y


def cross_entropy(logits: Tensor, target: Tensor, in_place: bool) -> Tensor:
    loss: Tensor = functional.liger_cross_entropy(logits if in_place else logits.clone(), target, reduction="none")
    return loss
