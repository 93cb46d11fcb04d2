"""The tolerance rules. Each gives the share of its tolerance that is used: above 1 fails."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import torch
from torch import Tensor

from kernelgate.spec.plans import Tolerance
from kernelgate.tensors.bits import bits, bits_differ
from kernelgate.tensors.rounding import integer_range, is_integer, neighbour, round_once, steps_between, widen


class Piece:
    """Some elements of an output, flat, beside what the oracle accepts for them."""

    def __init__(self, got: Tensor, candidates: list[Tensor], interval: tuple[Tensor, Tensor] | None) -> None:
        self.got, self.candidates, self.interval = got, candidates, interval
        self.expected = candidates[0]

    def about_the_nearest(self) -> "Piece":
        """With the nearest candidate as each element's only one."""
        nearest = self.expected
        for candidate in self.candidates[1:]:
            so_far, other = ((self.got_wide - widen(each)).abs().nan_to_num(math.inf) for each in (nearest, candidate))
            nearest = torch.where((other < so_far) | equal_values(self.got, candidate), candidate, nearest)
        return Piece(self.got, [nearest], None)

    @cached_property
    def is_identical(self) -> bool:
        """Whether every element has the bits of the oracle's first value, which meets any rule."""
        return torch.equal(bits(self.got), bits(self.expected))

    @cached_property
    def got_wide(self) -> Tensor:
        return widen(self.got)

    @cached_property
    def expected_wide(self) -> Tensor:
        return widen(self.expected)

    @cached_property
    def finite(self) -> Tensor:
        return self.got_wide * 0 == self.expected_wide * 0  # `isfinite` takes twice the steps

    @cached_property
    def finite_count(self) -> Tensor:
        """Of the expected values."""
        return (self.expected_wide * 0 == 0).count_nonzero()

    @property
    def bounded_count(self) -> int:
        """Of the finite expected values whose error bound rules out some other value."""
        assert self.interval
        value, error = self.interval
        low, high = integer_range(self.got.dtype) if is_integer(self.got.dtype) else _float_range(self.got.dtype)
        allows_anything = (value - error <= float(low)) & (value + error >= float(high))
        return int((self.expected_wide.isfinite() & ~allows_anything).sum())

    @cached_property
    def equal(self) -> Tensor:
        return equal_values(self.got, self.expected)

    @cached_property
    def difference(self) -> Tensor:
        """Zero where either value is NaN or Inf: `acceptable` judges those."""
        if is_integer(self.got.dtype):
            return steps_between(self.got, self.expected)
        return self._error.abs()

    @cached_property
    def _error(self) -> Tensor:
        return torch.where(self.finite, self.got_wide - self.expected_wide, 0)

    @property
    def signed_error(self) -> Tensor:
        """The sum of the errors, each counted as positive if it leads away from zero."""
        away = (self._error * self.expected_wide.sgn().conj()).real
        return away.nan_to_num(0, 0, 0).sum().nan_to_num_(0)

    def allowed(self, limits: Tolerance) -> Tensor:
        """The largest error that every rule allows each element."""
        size = self.expected_wide.abs()
        each = [torch.full_like(size, 0 if limits.keys() & {"exact", "fma", "one_of"} else limits.get("lsb", math.inf))]
        if limits.keys() & {"ulp", "atol", "rtol"}:
            close = limits.get("atol", 0) + limits.get("rtol", 0) * size
            if limits.get("ulp") and not self.got.is_complex():
                step = (neighbour(self.expected, self.got_wide) - self.expected_wide).abs()
                close = torch.maximum(close, limits["ulp"] * step)
            each.append(close)
        if "bound" in limits and self.interval:
            each.append(self.interval[1])
        return torch.stack(each).amin(0)

    @cached_property
    def acceptable(self) -> Tensor:
        """Which elements are among the oracle's values."""
        found = self.equal
        for candidate in self.candidates[1:]:
            found = found | equal_values(self.got, candidate)
        if self.interval:
            value, error = self.interval
            low, high = (widen(round_once(end, self.got.dtype)) for end in (value - error, value + error))
            found = found | ((low <= self.got_wide) & (self.got_wide <= high))
        return found


@dataclass
class Totals:
    """Sums over an output's judged elements."""

    count: int = 0
    equal: int = 0
    finite: int = 0  # of the expected values
    largest_error: float = 0.0
    # Decimal, because sums of squares of float64 overflow it.
    got_squares: Decimal = Decimal(0)
    expected_squares: Decimal = Decimal(0)
    error_squares: Decimal = Decimal(0)
    products: Decimal = Decimal(0)
    signed_errors: Decimal = Decimal(0)  # positive away from zero

    def add(self, piece: Piece) -> None:
        sides = [torch.where(piece.finite, side, 0) for side in (piece.got_wide, piece.expected_wide)]
        sides = [torch.view_as_real(side).flatten() if side.is_complex() else side for side in sides]
        sides.append(difference := piece.difference.clamp(max=sys.float_info.max))
        units = [1.0] * 3
        if piece.got.itemsize >= 8:  # float64 holds the square of any narrower number
            units = [float(side.abs().max()) or 1.0 for side in sides]
            sides = [side / side.new_full((), unit) for side, unit in zip(sides, units, strict=True)]
        sums = [*(side.dot(side) for side in sides), sides[0].dot(sides[1])]
        sums += [difference.max(), piece.equal.count_nonzero(), piece.finite_count, piece.signed_error]
        a, b, c = map(Decimal.from_float, units)
        aa, bb, cc, ab, largest, equal, finite, signed = map(Decimal.from_float, torch.stack(sums).tolist())
        self.got_squares += a * a * aa
        self.expected_squares += b * b * bb
        self.error_squares += c * c * cc
        self.products += a * b * ab
        self.signed_errors += signed
        self.largest_error = max(self.largest_error, float(largest))
        self.count += piece.got.numel()
        self.equal += int(equal)
        self.finite += int(finite)

    @property
    def match_rate(self) -> float:
        return self.equal / self.count if self.count else 1.0

    @property
    def mean_signed_error(self) -> float:
        return float(self.signed_errors / self.count) if self.count else 0.0

    @property
    def cosine(self) -> float:
        if not (self.error_squares and self.got_squares and self.expected_squares):
            return float(not self.error_squares)
        return min(float(self.products / (self.got_squares * self.expected_squares).sqrt()), 1.0)

    @property
    def relative_l2(self) -> float:
        if not self.expected_squares:
            return math.inf if self.error_squares else 0.0
        return float((self.error_squares / self.expected_squares).sqrt())


def _float_range(dtype: torch.dtype) -> tuple[float, float]:
    return torch.finfo(dtype).min, torch.finfo(dtype).max


def equal_values(a: Tensor, b: Tensor) -> Tensor:
    """Equal in value, where any NaN equals any NaN."""
    if a.is_complex():
        return equal_values(torch.view_as_real(a), torch.view_as_real(b)).all(-1)
    if is_integer(a.dtype):
        return ~bits_differ(a, b)
    a, b = (a.float(), b.float()) if a.dtype.itemsize == 1 else (a, b)
    return (a == b) | (a.isnan() & b.isnan())


def _ratio(used: float, limit: float) -> float:
    return used / limit if limit else math.inf if used else 0.0


def _share(used: Tensor, limit: Tensor | float) -> Tensor:
    # By a tensor: on a GPU, dividing by a scalar multiplies by its reciprocal, and n / n can exceed 1.
    divisor = limit if isinstance(limit, Tensor) else torch.full_like(used, limit)
    return torch.where(used == 0, 0, used / divisor).nan_to_num(math.inf, math.inf)


def _all_or_nothing(right: Tensor) -> Tensor:
    return torch.where(right, 0.0, math.inf).double()


def _nonfinite(piece: Piece, limits: Tolerance) -> Tensor:
    return _all_or_nothing(piece.finite | piece.acceptable)


def _exact(piece: Piece, limits: Tolerance) -> Tensor:
    got, expected = piece.got, piece.expected
    if got.is_complex():
        parts = Piece(torch.view_as_real(got), [torch.view_as_real(expected)], None)
        return _exact(parts, limits).amax(-1)
    return _all_or_nothing(~bits_differ(got, expected) | (piece.got_wide.isnan() & piece.expected_wide.isnan()))


def _lsb(piece: Piece, limits: Tolerance) -> Tensor:
    return _share(piece.difference, limits["lsb"])


def _close(piece: Piece, limits: Tolerance) -> Tensor:
    """`ulp`, `atol` and `rtol`: an element may meet `ulp` or the other two."""
    size = torch.where(piece.finite, piece.expected_wide.abs(), 0)
    share = _share(piece.difference, limits.get("atol", 0) + limits.get("rtol", 0) * size)
    if "ulp" not in limits:
        return share
    steps = torch.where(piece.finite, steps_between(piece.got, piece.expected), 0)
    return torch.minimum(share, _share(steps, limits["ulp"]))


def _candidate(piece: Piece, limits: Tolerance) -> Tensor:
    return _all_or_nothing(piece.acceptable)


def _bound(piece: Piece, limits: Tolerance) -> Tensor:
    """The share is the distance to the nearest number that rounds to the element."""
    assert piece.interval
    value, error = piece.interval
    edge = (piece.got_wide + neighbour(piece.got, value)) / 2
    share = _share(torch.where(piece.equal, 0, (edge - value).abs()), error)
    return torch.where(piece.acceptable, share.clamp(max=1), share.clamp(min=1.001))


def _exact_fraction(totals: Totals, limit: float) -> tuple[float, bool, str]:
    rate = totals.match_rate
    return _ratio(1 - rate, 1 - limit), rate >= limit, f"{rate:.4%} of the elements are equal"


def _cosine(totals: Totals, limit: float) -> tuple[float, bool, str]:
    # The slack is float64's own noise, so that parallel vectors meet a limit of 1.
    return _ratio(1 - totals.cosine, 1 - limit), totals.cosine >= limit - 1e-14, f"the cosine is {totals.cosine:.7g}"


def _relative_l2(totals: Totals, limit: float) -> tuple[float, bool, str]:
    error = totals.relative_l2
    return _ratio(error, limit), error <= limit, f"the relative L2 error is {error:.4g}"


# Rules that judge each element, under the keys that switch them on. The first is always on.
ELEMENT_RULES: dict[tuple[str, ...], Callable[[Piece, Tolerance], Tensor]] = {
    (): _nonfinite,
    ("exact",): _exact,
    ("lsb",): _lsb,
    ("ulp", "atol", "rtol"): _close,
    ("fma", "one_of"): _candidate,
    ("bound",): _bound,
}

# Rules that judge a whole output. Each gives its share, whether it holds, and its figure in words.
TOTAL_RULES: dict[str, Callable[[Totals, float], tuple[float, bool, str]]] = {
    "exact_fraction": _exact_fraction,
    "cosine": _cosine,
    "relative_l2": _relative_l2,
}
