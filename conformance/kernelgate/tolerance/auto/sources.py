"""The dtype that a value comes from, to which a kernel may round it as an operand of a matrix product.

That is the coarsest dtype among the inputs behind it, but for those that only mask or scale wider data.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from kernelgate.tolerance.auto.precision import SINGLE, Format


class Masks:
    """Tells masks from data. Looking waits for the device, so a noisy run repeats the exact run's answers."""

    def __init__(self, exact: "Masks | None" = None) -> None:
        self._answers: list[tuple[torch.Size, bool]] = []
        self._known = iter(exact._answers if exact else ())

    def __call__(self, tensor: Tensor) -> bool:
        shape, answer = next(self._known, (None, False))
        if shape != tensor.shape:
            answer = _is_mask(tensor)
        self._answers.append((tensor.shape, answer))
        return answer


def coarsest(formats: Iterable[Format | None]) -> Format | None:
    found = None
    for each in formats:  # this runs for every operand, and `min` with a key takes three times as long
        if each and (not found or each.bits < found.bits):
            found = each
    return found


def of_elementwise(operands: Sequence[tuple[Tensor, Format | None]], is_mask: Masks) -> Format | None:
    """The source of an elementwise step's result, from its float operands and theirs."""
    source = coarsest(own for _, own in operands)
    if not _is_narrow(source):
        return source
    wide_data = [tensor for tensor, own in operands if own and not _is_narrow(own) and not is_mask(tensor)]
    if not wide_data:
        return source
    size = math.prod(np.broadcast_shapes(*(tensor.shape for tensor, _ in operands)))  # torch's imports sympy
    is_filled = any(size_of(tensor) == size for tensor in wide_data)

    def only_touches(tensor: Tensor) -> bool:
        is_broadcast = size_of(tensor) < size
        return (is_broadcast or is_mask(tensor)) if is_filled else (is_broadcast and is_mask(tensor))

    return coarsest(own for tensor, own in operands if not (_is_narrow(own) and only_touches(tensor)))


def _is_narrow(source: Format | None) -> bool:
    return source is not None and source.bits < SINGLE.bits


def size_of(tensor: Tensor) -> int:
    """Without the copies that `expand` makes."""
    return math.prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


def _is_mask(tensor: Tensor) -> bool:
    """It is all ones, or zeros and one other value, as a mask that multiplies or is added is."""
    if tensor.is_complex() or not tensor.numel():
        return False
    low, high = tensor.aminmax()
    return bool(((low == 0) | (high == 0) | ((low == 1) & (high == 1))) and ((tensor == low) | (tensor == high)).all())
