"""What an oracle returns when more than one result is right."""

from __future__ import annotations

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
    """Each element may come from any candidate."""

    candidates: tuple[Tensor | MulAdd, ...]

    def __init__(self, *candidates: Tensor | MulAdd) -> None:
        if not candidates:
            raise ValueError("OneOf needs at least one candidate")
        object.__setattr__(self, "candidates", candidates)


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
