"""Liger's fused linear cross-entropy, under the standard spec's argument names."""

from typing import Any

import torch
from liger_kernel.transformers import functional
from torch import Tensor


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
    softcap: float | None,
) -> Any:
    """By default it would add up the chunks' weight gradients in 16 bits."""
    return functional.liger_fused_linear_cross_entropy(
        x,
        weight,
        target,
        bias,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        reduction=reduction,
        softcap=softcap,
        accum_dtype=torch.float32,
    )
