"""The rounding errors of one imagined kernel. Every tensor here is float64 or complex128.

An error is a function of the value, as a real one is. So equal values get equal errors, which do not cancel in a sum,
and a value that the format holds exactly gets none.
"""

import math
import random
import struct
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.auto.precision import SINGLE, Format, Precision, coarser

_WORD = 2.0**63  # an int64 divided by this lies between -1 and 1

# The largest error of one rounding, in units of the format's roundoff. A real one's is between 0.5 and 1.
_ONE_ROUNDING = 0.85
_ONE_STEP = 1.2  # more, since a kernel's formula may have more steps than the oracle's

# Errors of a sum of k terms, in units of the accumulator's roundoff.
_SCATTER = 0.7  # times sqrt(k) and a partial sum: about twice what adding the terms one by one gives
_DRIFT = 1 / 32  # times k and the sum: small terms of one sign are lost again and again
_EQUAL_DRIFT = 1 / 6  # the same, if the terms are equal: each addition then rounds the same way
# Tensor cores cut each term toward zero, at the accumulator's last bit. With fp32 sums they keep a bit or two more
# while they add a few terms, and then cut the partial sum too.
_CUT_TERMS = 0.28  # times k and the sum
_CUT_PARTIAL_SUMS = 1 / 24  # times k and a partial sum


class Terms(NamedTuple):
    """What was added up to give each element of a sum."""

    additions: Tensor | float  # that may round
    norm: Tensor  # the root of the sum of their squares
    magnitude: Tensor  # the sum of their sizes, or a bound on it
    midway: Tensor | None = None  # the sum of the first half
    operands: Format | None = None  # if they are products
    last: Callable[[], Tensor] | None = None  # gives the last of them
    stages: int = 0  # after each of which a kernel may store the sum so far


class Noise:
    def __init__(self, precision: Precision, seed: str, gain: float = 1) -> None:
        """`gain` multiplies every error."""
        self.precision, self.gain = precision, gain
        # These are for the runs that look for edges.
        self.limits_range = False  # values overflow and underflow
        self.keeps_scalars = False  # a threshold is not rounded to its tensor's dtype
        self.kernels_answer: Tensor | None = None  # equal values are taken in other orders, if possible in this one's
        self.random = random.Random(seed)
        self._constant_key = self.random.getrandbits(64) | 1

    def step(self, values: Tensor) -> Tensor:
        """The result of an addition or a multiplication."""
        return self._rounded(values, self.precision.steps, _ONE_STEP)

    def cast(self, values: Tensor, target: Format) -> Tensor:
        return self._rounded(values, target, _ONE_ROUNDING)

    def operand(self, values: Tensor, target: Format) -> Tensor:
        """A factor of a matrix product. A kernel scales values into the range of an 8-bit format."""
        return self._rounded(values, target, _ONE_ROUNDING, is_scaled=target.bits < 8)

    def reciprocal(self, divisor: Tensor) -> Tensor:
        """A kernel may multiply by this in place of dividing."""
        return self._flushed(self.step(divisor.reciprocal()))

    def argument(self, values: Tensor) -> Tensor:
        """Of a function such as exp, which hardware computes as exp2(x * log2(e))."""
        return values * (1 + 1.5 * self.precision.working.roundoff * self._signed_gain())

    def function(self, values: Tensor) -> Tensor:
        """The result of a function such as exp."""
        target = coarser(self.precision.steps, self.precision.functions)
        # A careful kernel keeps exp in range, as softmax does by subtracting the maximum.
        if self.limits_range and (values.isfinite() & (values.abs() > self.precision.steps.largest)).any():
            self.limits_range = False
        return self._flushed(self._rounded(values, target, _ONE_STEP))

    def constant(self, value: float) -> float:
        """A Python scalar. It gets the same error wherever it is used."""
        working = self.precision.working
        [word] = struct.unpack("Q", struct.pack("d", value))
        if not word % 2 ** (53 - working.bits) or not math.isfinite(value):
            return value
        sign = 1 if word * self._constant_key & 2**63 else -1
        return value * (1 + sign * self.gain * working.roundoff)

    def sum(self, total: Tensor, terms: Terms) -> Tensor:
        sums, steps = self.precision.sums, self.precision.steps
        size = total.abs()
        if sums.bits > SINGLE.bits:  # the squares of such terms may have overflowed
            terms = terms._replace(norm=_finite(terms.norm))
        partial = terms.norm + size
        if terms.midway is not None:
            partial += terms.midway.abs()
        scatter, drift = self._scatter_and_drift(size, terms)
        width = partial * scatter
        if steps.bits < sums.bits:  # the parts of a split sum are intermediates too
            width += terms.norm * (terms.additions > 0) * (0.6 * steps.roundoff)
            if terms.stages:
                width += partial * (0.45 * terms.stages**0.5 * steps.roundoff)
        error = torch.addcmul(self._within(width, total), total, drift, value=self._signed_gain())
        total = self._limited(total + _finite(error), sums)
        return self.step(total) if steps.bits < sums.bits else total

    def running_sum(self, totals: Tensor, terms: Terms, accumulate: Callable[[Tensor], Tensor]) -> Tensor:
        """Each addition's error stays in all later elements."""
        sums, size = self.precision.sums, totals.abs()
        each = self._within((terms.norm + size) * (_ONE_STEP * sums.roundoff), totals)
        drift = self._drift(size, terms) * self._signed_gain()
        totals = self._limited(totals + accumulate(_finite(each)) + _finite(totals * drift), sums)
        return self.step(totals) if self.precision.steps.bits < sums.bits else totals

    def chain(self, values: Tensor, size: Tensor, count: float) -> Tensor:
        """The result of `count` steps in a row, each of which rounds a value of about this size."""
        roundoff = coarser(self.precision.steps, self.precision.sums).roundoff
        return values + _finite(self._within(size * (2 * _ONE_STEP * roundoff * count**0.5), values))

    def _scatter_and_drift(self, size: Tensor, terms: Terms) -> tuple[Tensor | float, Tensor]:
        """A sum's random error, as a share of a partial sum, and its systematic error, as a share of itself."""
        sums, count, operands = self.precision.sums, terms.additions, terms.operands
        scatter = _SCATTER * count**0.5 * sums.roundoff
        on_tensor_cores = operands and sums.bits > 11 and min(operands.bits, sums.bits) < SINGLE.bits
        if not (operands and on_tensor_cores):
            return scatter, self._drift(size, terms)
        # Of products, the magnitude is a bound, which normal terms of one sign reach 64% of.
        one_sided = (size / terms.magnitude).mul_(1 / 0.64).clamp_(max=1)
        if sums.bits < SINGLE.bits:
            drift = one_sided * (_CUT_TERMS * count * sums.roundoff)
        else:
            scatter = scatter + _CUT_PARTIAL_SUMS * count * sums.roundoff
            drift = (_DRIFT + _CUT_TERMS / 2 * one_sided) * (count * sums.roundoff)
        return scatter, drift + 1.5 * operands.roundoff if operands.truncates else drift

    def _drift(self, size: Tensor, terms: Terms) -> Tensor:
        """The relative error of a sum whose roundings do not average out."""
        count = terms.additions + (terms.operands is None)
        growth = terms.additions * self.precision.sums.roundoff  # a partial sum's rounding, over one term
        one_sided = size / terms.magnitude  # 1 if the terms have one sign, and near 0 if they cancel
        unevenness = 1 - (size / terms.norm).square_().div_(count)  # their variance, over their mean square
        are_equal = unevenness <= (2 * growth) ** 2 + 1e-12
        return (
            torch.where(are_equal, _EQUAL_DRIFT, one_sided.mul_(unevenness.clamp_(max=1 / 3)).mul_(3 * _DRIFT)) * growth
        )

    def _signed_gain(self) -> float:
        return self.random.choice((-self.gain, self.gain))

    def _hashed(self, values: Tensor) -> Tensor:
        return values.view(torch.int64) * (self.random.getrandbits(63) | 1)

    def _within(self, width: Tensor, like: Tensor) -> Tensor:
        """Errors that are spread evenly up to this width, and real or complex as `like` is."""

        def draw() -> Tensor:
            return (width * self._hashed(width)).mul_(self.gain / _WORD)

        return torch.complex(draw(), draw()) if like.is_complex() else draw()

    def _rounded(self, values: Tensor, target: Format, width: float, is_scaled: bool = False) -> Tensor:
        """Adds an error like that of rounding to the format. Its true grid would give every run the same one.

        Half the time the grid is stretched by a random factor, so that close values err alike, as they mostly do.
        Otherwise the error is a hash of the value, since close values can also lie on two sides of a tie.
        """
        if values.is_complex():  # the two parts of a product each cancel, so each errs as the whole does
            return values + _finite(self._within(values.abs() * (2 * width * target.roundoff), values))
        shift = 2 ** (11 + target.bits)  # multiplying a word by this keeps only the bits that rounding would drop
        if self.random.random() < 0.5:
            dropped = (values * self.random.uniform(1, 2)).view(torch.int64).mul_(shift)
        else:
            dropped = self._hashed(values)
        size = values
        if target.tiny > SINGLE.tiny and not is_scaled:  # subnormal values round in steps of a fixed size
            size = values.abs()
            size = torch.minimum(size.clamp(min=target.tiny), size / (self.gain * width * target.roundoff))
        moved = torch.addcmul(values, size, dropped, value=-self.gain * width * target.roundoff / _WORD)
        moved = torch.where((values.view(torch.int64) * shift).bool(), moved, values)
        return moved if is_scaled else self._limited(moved, target)

    def _limited(self, values: Tensor, target: Format) -> Tensor:
        if not self.limits_range or values.is_complex():
            return values
        least = 2 * target.roundoff * target.tiny
        values = torch.where(values.abs() < target.tiny, (values / least).round() * least, values) if least else values
        return torch.where(values.abs() > target.largest * (1 + target.roundoff / 2), values * math.inf, values)

    def _flushed(self, values: Tensor) -> Tensor:
        """Hardware's functions give zero in place of a subnormal result."""
        return values * (values.abs() >= self.precision.working.tiny) if self.limits_range else values


def _finite(errors: Tensor) -> Tensor:
    return errors.nan_to_num(0, 0, 0)
