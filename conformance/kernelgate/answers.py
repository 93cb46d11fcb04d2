"""What an oracle returns when more than one result is right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class MulAdd:
    """`a * b + c` in fp32, contracted or separate. The operands broadcast."""

    a: Tensor | float
    b: Tensor | float
    c: Tensor | float


@dataclass(frozen=True, eq=False, init=False)
class OneOf:
    """Each element may come from any candidate. With `rates`, it is drawn at random, apart from every other element."""

    candidates: tuple[Tensor | MulAdd, ...]
    rates: tuple[float, ...] | None

    def __init__(self, *candidates: Tensor | MulAdd, rates: Sequence[float] | None = None) -> None:
        if not candidates:
            raise ValueError("OneOf needs at least one candidate")
        if rates is not None:
            rates = [float(rate) for rate in rates]
            if len(rates) != len(candidates) or min(rates) < 0 or not abs(sum(rates) - 1) < 1e-6:
                raise ValueError(f"OneOf needs a rate for each candidate, from 0 to 1 and with a sum of 1, not {rates}")
            candidates = tuple(each for each, rate in zip(candidates, rates, strict=True) if rate)
        object.__setattr__(self, "candidates", candidates)
        object.__setattr__(self, "rates", rates and tuple(filter(None, rates)))


@dataclass(frozen=True, eq=False)
class Bounded:
    """Each element is the rounding of some number within `error` of `value`."""

    value: Tensor
    error: Tensor | float


@dataclass(frozen=True, eq=False)
class Distribution:
    """Each element is an index, drawn with these probabilities. They have the output's shape, and one dimension more.

    Where several distributions are right, give the `least` and the `most` that each probability may be.
    """

    least: Tensor
    most: Tensor | None = None
