"""A model's last layer and its cross-entropy, as one operation."""

import torch
from torch import Tensor

from kernelgate import OneOf

from . import cross_entropy as plain

_UPSTREAM = 4  # about the largest upstream gradient that a case has


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
    softcap: float | None,
) -> Tensor | OneOf:
    logits = _stored(x.float() @ weight.float().T, x.dtype)
    if bias is not None:
        logits = _stored(logits + bias, x.dtype)
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    return plain.cross_entropy(logits, target, ignore_index, label_smoothing, reduction)


def _stored(logits: Tensor, dtype: torch.dtype) -> Tensor:
    """A kernel may keep the logits, and their gradient, in this dtype.

    Most find that gradient in the forward pass, and multiply by the upstream one later. What underflowed float16 then
    grows with it. The factor allows for that, and changes no other rounding.
    """
    return (logits * _UPSTREAM).to(dtype).float() / _UPSTREAM


def target(rows: int, vocab: int, ignored: float, ignore_index: int, _shares: Tensor) -> Tensor:
    """With some rows ignored, so is a run of them, as a prompt is. That may leave a whole chunk with none."""
    shares = _shares.clone()
    shares[1, rows // 2 : rows * 3 // 4] = 0
    return plain.target(shares.new_zeros(()).expand(rows, vocab), vocab, ignored, ignore_index, shares)
