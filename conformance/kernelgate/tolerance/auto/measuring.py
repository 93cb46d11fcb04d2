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

    @property
    def allowed_from_rounded(self) -> Tensor:
        """The same limit, measured from the expected value that a message shows, on the side where the element lies."""
        rounded = widen(self.rounded)
        return self.allowed + ((self.values - rounded) * (self.got_wide - rounded).sign()).nan_to_num(0, 0, 0)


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

    def add(self, errors: Errors) -> None:
        """All of a piece's sums leave the device together, since each wait is slow on a shared one."""
        sums = _sums_of_values(errors) | _sums_of_errors(errors)
        found = dict(zip(sums, torch.stack(list(sums.values())).tolist(), strict=True))
        self.offending += [errors.index] if found["largest"] > LARGEST else []
        self.largest = max(self.largest, found.pop("largest"))
        for name, value in found.items():
            setattr(self, name, getattr(self, name) + (int(value) if name in ("count", "bounded", "moved") else value))


def _sums_of_values(errors: Errors) -> dict[str, Tensor]:
    exact = errors.exact
    finite = exact.unignored(errors.values * 0 == 0, errors.index)  # `isfinite` takes twice the steps
    size = exact.unignored(errors.size.nan_to_num(0, 0), errors.index)
    sums = {"count": finite.count_nonzero(), "size": size.sum(), "spread": errors.own_spread.sum()}
    if exact.is_indices:
        return sums | {"bounded": sums["count"]}
    # A value that happens to be near zero is held against the mean size. A whole number may move by a jump.
    mean = (sums["size"] / sums["count"].clamp(min=1)).clamp_(min=_least_value(exact.dtype))
    size = size.clamp_(min=1) if exact.is_discrete else size.clamp_(min=mean)
    looseness = errors.own_spread.mul(2 if exact.is_discrete else LARGEST).div_(size)
    is_bounded = finite if exact.is_discrete else finite & (looseness < 1)
    return sums | {"bounded": is_bounded.count_nonzero(), "looseness": looseness.clamp_(max=2).sum()}


def _sums_of_errors(errors: Errors) -> dict[str, Tensor]:
    in_spreads, is_moved = errors.in_spreads, ~errors.is_right
    # Of an error of one spread, this much of the square is left after the final rounding, on average.
    # It is kept from 0 since equal elements would all cross a tie together.
    usual = (errors.spread / torch.add(errors.spread, errors.step, alpha=1.4)).nan_to_num_(0).clamp_(min=0.1)
    sums = {
        "largest": in_spreads.max(),
        "squares": in_spreads.square().sum(),
        "usual_squares": errors.exact.unignored(usual, errors.index).sum(),
        "moved": is_moved.count_nonzero(),
    }
    if errors.got.itemsize >= 4 or errors.exact.is_discrete:
        return sums
    is_hidden = errors.exact.unignored(errors.spread * 4 > errors.step, errors.index)
    away = (errors.got_wide - widen(errors.rounded)).mul_(errors.values.sign())
    away = torch.where(is_moved & is_hidden, away, 0).nan_to_num_(0, 0, 0)
    hidden_spread = (errors.spread * is_hidden).sum()
    return sums | {"lean": away.sum(), "lean_squares": away.square().sum(), "lean_spread": hidden_spread}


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
        measures.add(Errors(got, spread, index, excused))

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
