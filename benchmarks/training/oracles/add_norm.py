"""RMSNorm of a sum, which is returned too."""

from torch import Tensor


def reference(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    total = x.float() + residual.float()
    return total * (total.square().mean(-1, keepdim=True) + eps).rsqrt() * weight.float(), total
