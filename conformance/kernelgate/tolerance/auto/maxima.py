"""A backward pass may leave out a gradient that is nothing but rounding.

A softmax does not depend on the maximum that was subtracted, and kernels rely on that. Autograd follows the maximum
too, and so cancels an error of the largest element that a kernel keeps.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MAXIMA = frozenset({torch.amax, torch.max, Tensor.amax, Tensor.max})
_NOTHING = 2.0**-10  # of a noisy run's gradient. One that vanishes is 2^-29 of it in float64, and any other about all


class Maxima:
    """For one run. With those of the exact run, it leaves out the gradients that vanish there."""

    def __init__(self, exact: "Maxima | None" = None) -> None:
        self._gradients: list[Tensor] = []
        self._known = iter(exact._gradients if exact else ())

    def watch(self, function: Callable[..., Any], result: Any) -> None:
        if function in _MAXIMA and (values := result[0] if isinstance(result, tuple) else result).requires_grad:
            values.register_hook(self._without_rounding)

    def _without_rounding(self, gradient: Tensor | None) -> Tensor | None:
        if gradient is None:
            return None
        self._gradients.append(gradient.detach())
        exact = next(self._known, None)
        if exact is None or exact.shape != gradient.shape:
            return None
        return gradient.masked_fill(exact.abs() < _NOTHING * gradient.abs(), 0)
