"""A chunked linear cross-entropy in plain torch, with a backward pass of its own. The corpus plants faults in it."""

from typing import Any

import torch
from torch import Tensor

_CHUNKS = 8


def _logits(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = x.float().contiguous() @ weight.float().contiguous().T
    return (product if bias is None else product + bias).to(x.dtype).float()


def _chunks(rows: int) -> list[slice]:
    size = rows // _CHUNKS + 1
    return [slice(start, start + size) for start in range(0, rows, size)]


class _Losses(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, counts: Tensor) -> Tensor:
        losses = x.new_empty(len(x), dtype=torch.float32)
        for chunk in _chunks(len(x)):
            losses[chunk] = -_logits(x[chunk], weight, bias).log_softmax(1).gather(1, target[chunk, None])[:, 0]
        context.save_for_backward(x, weight, bias, target, counts)
        return losses.masked_fill(~counts, 0)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, target, counts = context.saved_tensors
        dx, dw, db = x.new_empty(x.shape), upstream.new_zeros(weight.shape), upstream.new_zeros(len(weight))
        for chunk in _chunks(len(x)):
            chances = _logits(x[chunk], weight, bias).softmax(1)
            chances = chances.scatter(1, target[chunk, None], chances.gather(1, target[chunk, None]) - 1)
            gradient = (chances * upstream[chunk, None]).masked_fill(~counts[chunk, None], 0).to(x.dtype).float()
            dx[chunk] = gradient @ weight.float()
            dw += gradient.T @ x[chunk].float()
            db += gradient.sum(0)
        return dx, dw.to(x.dtype), None if bias is None else db.to(x.dtype), None, None


def linear_cross_entropy(
    x: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None, ignore_index: int, reduction: str
) -> Tensor:
    counts = target != ignore_index
    losses: Tensor = _Losses.apply(x, weight, bias, (target * counts).long(), counts)
    if reduction == "none":
        return losses
    return losses.sum() / (counts.sum().clamp(min=1) if reduction == "mean" else 1)
