"""Operations on each row, in plain torch. The corpus plants faults in them."""

import torch
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, residual: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    wide = x.float() if residual is None else x.float() + residual
    scale = (wide.square().mean(-1, keepdim=True) + eps).rsqrt()
    return (wide * scale * weight).to(x.dtype), wide.to(x.dtype, copy=True)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    total = x.float() if residual is None else x.float() + residual
    mean = total.mean(-1, keepdim=True)
    variance = (total - mean).square().mean(-1, keepdim=True)
    return ((total - mean) / (variance + eps).sqrt() * weight + bias).to(x.dtype), total.to(x.dtype, copy=True)


def softmax(x: Tensor) -> Tensor:
    """In two halves that are then joined, as an online softmax is."""
    wide = x.float()
    halves = wide.tensor_split(min(2, x.shape[1]), 1)
    tops = torch.cat([half.detach().amax(1, keepdim=True) for half in halves], 1)
    floors = tops.nan_to_num(neginf=0)
    sums = torch.cat([(half - floors[:, i, None]).exp().sum(1, keepdim=True) for i, half in enumerate(halves)], 1)
    top = tops.amax(1, keepdim=True)
    return ((wide - top).exp() / (sums * (tops - top).exp()).sum(1, keepdim=True)).to(x.dtype)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    wide_gate = gate.float()
    return (wide_gate * wide_gate.sigmoid() * up).to(gate.dtype)


def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, reduction: str) -> Tensor:
    shifted = logits.float() - logits.detach().amax(1, keepdim=True)
    is_kept = target != ignore_index
    picked = shifted.gather(1, torch.where(is_kept, target, 0)[:, None])[:, 0]
    losses = shifted.exp().sum(1).log() - (1 - label_smoothing) * picked
    if label_smoothing:
        losses = losses - label_smoothing * shifted.mean(1)
    losses = torch.where(is_kept, losses, 0)
    if reduction == "mean":
        losses = losses / is_kept.sum().clamp(min=1)
    return (losses if reduction == "none" else losses.sum()).to(logits.dtype)
