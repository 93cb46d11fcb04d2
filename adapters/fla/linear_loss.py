"""fla's fused linear cross-entropy, under the standard spec's argument names."""

from typing import Any

from fla.modules.fused_linear_cross_entropy import fused_linear_cross_entropy_loss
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
    return fused_linear_cross_entropy_loss(
        x, target, weight, bias, ignore_index, label_smoothing, logit_softcapping=softcap, reduction=reduction
    )
