"""Measure a kernel's errors in units of the spread, and hold them to three limits."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from kernelgate.tensors.bits import Index
from kernelgate.tensors.rounding import has_infinity, is_integer, round_once, widen
from kernelgate.tolerance.auto.spread import Spread
from kernelgate.tolerance.rules import equal_values

LARGEST = 8  # spreads that one element may be off by, beyond its final rounding
TYPICAL = 1.5  # times the root-mean-square error of the noisy runs, for all elements together
LEAN = 5  # standard deviations of the summed error toward zero or away from it

_EXPONENT = 0x7FF << 52  # the bits of a float64 that hold it


class Errors:
    """Those of one piece of an output."""

    def __init__(self, got: Tensor, spread: Spread, index: Index, excused: Tensor | None) -> None:
        self.exact, self.index = spread.exact, index
        self.got, self.rounded = got[index], round_once(self.exact.values[index], got.dtype)
        self.values = widen(self.exact.values[index])
        self.size = self.values.abs().nan_to_num_(0, math.inf)
        self.own_spread = spread.own(index)
        self.spread = self.own_spread * 0 if self.exact.is_discrete else spread.floored(self.own_spread, self.size)
        self.is_right = equal_values(self.got, self.rounded)
        for mask in (self.exact.ignored, excused):
            if mask is not None:
                self.is_right = self.is_right | mask[index]

    @cached_property
    def step(self) -> Tensor:
        """The distance between the output dtype's values, at each exact value."""
        if is_integer(self.got.dtype):
            return torch.ones_like(self.values)
        limits = torch.finfo(self.got.dtype)
        size = self.size.clamp(limits.tiny, limits.max)
        return size.view(torch.int64).bitwise_and_(_EXPONENT).view(torch.float64).mul_(limits.eps)

    @cached_property
    def got_wide(self) -> Tensor:
        """Inf counts as the value that would follow the largest, since a result just past that overflows."""
        got, dtype = widen(self.got), self.got.dtype
        if not has_infinity(dtype) or dtype == torch.float64:
            return got
        beyond = 2.0 ** math.ceil(math.log2(torch.finfo(dtype).max))
        return got.clamp(-beyond, beyond)

    @cached_property
    def in_spreads(self) -> Tensor:
        """The error that the final rounding does not explain. Even at a tie, the other neighbour has some."""
        excess = torch.maximum((self.got_wide - self.values).abs_().sub_(self.step, alpha=0.5), self.step * 2.0**-40)
        return excess.div_(self.spread).nan_to_num_(math.inf, math.inf).masked_fill_(self.is_right, 0)

    @cached_property
    def allowed(self) -> Tensor:
        """How far from the exact value an element may be."""
        return self.spread if self.exact.is_discrete else LARGEST * self.spread + self.step / 2


@dataclass
class Measures:
    """Sums over an output's judged elements."""

    count: int = 0  # those whose exact value is finite
    bounded: int = 0  # of these, the ones whose allowance is not as large as the values
    size: float = 0.0  # of the exact values
    spread: float = 0.0
    looseness: float = 0.0  # of each allowance over its value, up to 2, so that a few loose rows do not count for all
    moved: int = 0  # elements that are not the exact value, rounded
    largest: float = 0.0  # error, in spreads
    squares: float = 0.0  # of the errors, in spreads
    usual_squares: float = 0.0  # what that would be for the noisy runs
    lean: float = 0.0  # the errors away from zero, where rounding alone can hide them
    lean_squares: float = 0.0
    lean_spread: float = 0.0
    offending: list[Index] = field(default_factory=list)  # the pieces in which some element is over its limit

    def add_values(self, errors: Errors) -> None:
        exact = errors.exact
        finite = exact.unignored(errors.values * 0 == 0, errors.index)  # `isfinite` takes twice the steps
        size = exact.unignored(errors.size.nan_to_num(0, 0), errors.index)
        count, total, spread = torch.stack([finite.count_nonzero(), size.sum(), errors.own_spread.sum()]).tolist()
        self.count, self.size, self.spread = self.count + int(count), self.size + total, self.spread + spread
        if exact.is_indices or not spread:
            self.bounded += int(count)
            return
        # A value that happens to be near zero is held against the mean size. A whole number may move by a jump.
        least = 1 if exact.is_discrete else max(total / max(count, 1), _least_value(exact.dtype))
        looseness = errors.own_spread.mul(2 if exact.is_discrete else LARGEST).div_(size.clamp_(min=least))
        is_bounded = finite if exact.is_discrete else finite & (looseness < 1)
        bounded, loose = torch.stack([is_bounded.count_nonzero(), looseness.clamp_(max=2).sum()]).tolist()
        self.bounded, self.looseness = self.bounded + int(bounded), self.looseness + loose

    def add_errors(self, errors: Errors) -> None:
        in_spreads = errors.in_spreads
        # Of an error of one spread, this much of the square is left after the final rounding, on average.
        # It is kept from 0 since equal elements would all cross a tie together.
        usual = (errors.spread / torch.add(errors.spread, errors.step, alpha=1.4)).nan_to_num_(0).clamp_(min=0.1)
        sums = [in_spreads.max(), in_spreads.square().sum(), errors.exact.unignored(usual, errors.index).sum()]
        sums.append(errors.is_right.count_nonzero())
        if errors.got.itemsize < 4 and not errors.exact.is_discrete:
            is_hidden = errors.exact.unignored(errors.spread * 4 > errors.step, errors.index)
            away = (errors.got_wide - widen(errors.rounded)).mul_(errors.values.sign())
            away = away.masked_fill_(errors.is_right | ~is_hidden, 0).nan_to_num_(0, 0, 0)
            sums += [away.sum(), away.square().sum(), (errors.spread * is_hidden).sum()]
        largest, squares, usual_squares, right, *lean = torch.stack(sums).tolist()
        self.offending += [errors.index] if largest > LARGEST else []
        self.largest, self.moved = max(self.largest, largest), self.moved + in_spreads.numel() - int(right)
        self.squares, self.usual_squares = self.squares + squares, self.usual_squares + usual_squares
        if lean:
            self.lean, self.lean_squares = self.lean + lean[0], self.lean_squares + lean[1]
            self.lean_spread += lean[2]


@dataclass(frozen=True)
class Shares:
    """How much of each limit an output uses. Above 1 fails."""

    largest: float
    typical: float
    lean: float
    conditioning: float  # the mean looseness. Above 1, nothing can be concluded
    measures: Measures

    @property
    def margin(self) -> float:
        return max(self.largest, self.typical, self.lean)

    @property
    def is_well_conditioned(self) -> bool:
        """Every allowance is smaller than the values, and most are far smaller."""
        return self.measures.bounded == self.measures.count and self.conditioning < 0.1


def measure(got: Tensor, spread: Spread, excused: Tensor | None = None) -> Shares:
    measures, exact = Measures(), spread.exact
    for index in exact.pieces():
        errors = Errors(got, spread, index, excused)
        measures.add_values(errors)
        if exact.values.numel() > errors.got.numel() or not errors.is_right.all():
            measures.add_errors(errors)

    # One element at its own limit never breaks the other two, however few elements there are.
    typical_limit = (TYPICAL + 4 * spread.coherence) ** 2 * measures.usual_squares + LARGEST**2
    lean_limit = LEAN * math.hypot(spread.lean, math.sqrt(measures.lean_squares)) + measures.lean_spread / 4
    return Shares(
        largest=measures.largest / LARGEST,
        typical=math.sqrt(measures.squares / typical_limit),
        lean=abs(measures.lean) / lean_limit if measures.lean else 0.0,
        conditioning=measures.looseness / max(measures.count, 1),
        measures=measures,
    )


def _least_value(dtype: torch.dtype) -> float:
    return 0.5 if is_integer(dtype) else torch.finfo(dtype).tiny * torch.finfo(dtype).eps
