"""Cross-entropy, as torch defines it."""

import math

import torch
from torch import Tensor

from kernelgate import OneOf


def cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, reduction: str
) -> Tensor | OneOf:
    counts = target != ignore_index
    surprise = -logits.float().log_softmax(-1)
    losses = surprise.gather(1, (target * counts)[:, None])[:, 0]
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * surprise.mean(-1)
    losses = losses.masked_fill(~counts, 0)
    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses
    if not counts.any():
        return OneOf(losses.sum(), torch.tensor(math.nan))
    return losses.sum() / counts.sum()


def target(logits: Tensor, vocab: int, ignored: float, ignore_index: int, _shares: Tensor) -> Tensor:
    """Unless every row is ignored, the first counts, and has the last class. So does a row whose own is masked."""
    classes = (_shares[0].double() * vocab).long()
    classes = classes.masked_fill(logits.gather(1, classes[:, None])[:, 0] == -math.inf, vocab - 1)
    classes = classes.masked_fill(_shares[1] < ignored, ignore_index)
    if ignored < 1:
        classes[:1] = 0 if vocab - 1 == ignore_index else vocab - 1
    return classes
