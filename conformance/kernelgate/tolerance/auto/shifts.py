"""Fused attention's backward pass finds the weights again, as exp2(x * c - lse * c).

Large scores then leave a factor on a whole row, even one with a single key. Every spelling of a softmax subtracts
something from a row, takes exponentials and adds them up. So that shift is followed, and the sum gets the factor.
"""

import math
from collections.abc import Sequence

from torch import Tensor

from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.shadows import Shadows, Shift

_EXPONENTIALS = frozenset({"exp", "exp2"})
_ON_THE_WAY = _EXPONENTIALS | {"sub", "mul", "div", "masked_fill", "where"}


def follow(shadows: Shadows, name: str, operands: Sequence[Tensor], result: Tensor) -> None:
    if name not in _ON_THE_WAY or not operands or result.is_complex():
        return
    data = max(operands, key=Tensor.numel)
    if name == "sub" and len(operands) == 2:
        shadows.of(result).shift = Shift(operands[1], is_past_exp=False)
    elif shift := shadows.of(data).shift:
        shadows.of(result).shift = shift._replace(is_past_exp=shift.is_past_exp or name in _EXPONENTIALS)


def with_factor(shadows: Shadows, noise: Noise, terms: Tensor, total: Tensor) -> Tensor:
    """`total` is the sum of the terms, in float64."""
    shift = shadows.of(terms).shift
    if not (shift and shift.is_past_exp and shift.values.numel() == total.numel()):
        return total
    scaled = shadows.wide(shift.values).reshape(total.shape).nan_to_num(0, 0, 0) * math.log2(math.e)
    return total / (1 + (noise.step(scaled) - noise.step(scaled)).tanh())
