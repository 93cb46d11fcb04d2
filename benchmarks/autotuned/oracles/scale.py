"""Each column, times its weight."""

from torch import Tensor


def reference(x: Tensor, weight: Tensor) -> Tensor:
    return x * weight
