"""The rounding errors of one imagined kernel. Every tensor here is float64 or complex128.

An error is a function of the value, as a real one is. So equal values get equal errors, which do not cancel in a sum,
and a value that the format holds exactly gets none.
"""

import math
import random
import struct
from collections.abc import Callable

import torch
from torch import Tensor

from kernelgate.spec.vocabulary import INT8
from kernelgate.tolerance.auto import chains
from kernelgate.tolerance.auto.chains import Terms
from kernelgate.tolerance.auto.precision import SINGLE, Format, Precision, coarser, format_of
from kernelgate.tolerance.auto.quantized import int8_step

_WORD = 2.0**63  # an int64 divided by this lies between -1 and 1

# The largest error of one rounding, in units of the format's roundoff. A real one's is between 0.5 and 1.
_ONE_ROUNDING = 0.85
_ONE_STEP = 1.2  # more, since a kernel's formula may have more steps than the oracle's
_ARGUMENT = 1.5  # of exp: a product with a rounded log2(e)
_STORED_PARTS, _STORED_STAGES = 0.6, 0.45  # of a split sum, and of a convolution that stores its sum after each tap
_MEETING = 4  # roundoffs, within which two values may round to the same one
_STRETCHED = 1.1  # the most by which a grid of int8 is widened, so that each run has another


class Noise:
    def __init__(self, precision: Precision, seed: str, gain: float = 1) -> None:
        """`gain` multiplies every error."""
        self.precision, self.gain = precision, gain
        self.casts_truly = False  # to the format's own grid, which may pull many values the same way
        self.simplifies = False  # a gradient that vanishes in the exact run is left out
        # These are for the runs that look for edges.
        self.cancels = False  # values that only rounding keeps apart are equal
        self.limits_range = False  # values overflow and underflow
        self.flushes = False  # and then a function's subnormal result is zero
        self.keeps_scalars = False  # a threshold is not rounded to its tensor's dtype
        self.kernels_answer: Tensor | None = None  # equal values are taken in other orders, if possible in this one's
        # These tell what the run has met.
        self.steps = 0  # taken so far
        self.has_left_a_range = False  # some value overflowed or underflowed
        self.has_long_sums = False  # the error of some sum was held to what a careful one may lose
        self.random = random.Random(seed)
        self._constant_key = self.random.getrandbits(64) | 1

    def mark(self) -> Callable[[], None]:
        """Gives a function that returns to this point of the run."""
        state, steps = self.random.getstate(), self.steps

        def rewind() -> None:
            self.random.setstate(state)
            self.steps = steps

        return rewind

    def step(self, values: Tensor) -> Tensor:
        """The result of an addition or a multiplication."""
        self.steps += 1
        return self._rounded(values, self.precision.steps, _ONE_STEP)

    def cast(self, values: Tensor, target: Format) -> Tensor:
        """One that the oracle writes. Only such a rounding may overflow where the working format does not."""
        return self._limited(self._rounded(values, target, _ONE_ROUNDING, is_true=self.casts_truly), target, target)

    def operand(self, values: Tensor, target: Format) -> Tensor:
        """A factor of a matrix product. A kernel scales values into the range of an 8-bit format."""
        return self._rounded(values, target, _ONE_ROUNDING, is_scaled=target.bits < 8, is_true=self.casts_truly)

    def quantized(self, values: Tensor, target: str | int) -> Tensor:
        """An input. As in `_rounded`, half the time a grid of int8 is stretched, and otherwise errors are hashed."""
        if target != INT8:
            return self.operand(values, format_of(target))
        step = int8_step(values)
        if self.random.random() < 0.5:
            step = step * self.random.uniform(1, _STRETCHED)
            return values + self.gain * _finite((values / step).round() * step - values)
        return values + self._hashed(values) * (step * (self.gain / 2 / _WORD))

    def before_centring(self, values: Tensor, of_the_mean: Tensor | None = None) -> Tensor:
        """Values whose mean is subtracted. Welford's running means round each once, as scaling them first does.

        Autograd cancels the mean's own error, which a backward pass that holds the mean fixed keeps. Given the size of
        that error, each value errs by as much, and equal ones err apart, so that nothing cancels it.
        """
        width = values.abs() * (_ONE_STEP * self.precision.working.roundoff)
        if of_the_mean is not None:
            places = torch.arange(values.numel(), dtype=width.dtype, device=width.device).view(values.shape)
            width = (width + of_the_mean) * (1 + places.sqrt_() * 2.0**-20)
        return values + _finite(self._within(width, values))

    def may_be_equal(self, a: Tensor, b: Tensor | float) -> Tensor:
        """Where rounding could make one value of two. No random error ever lands on that."""
        steps, b = self.precision.steps, torch.as_tensor(b, dtype=a.dtype, device=a.device)
        is_near: Tensor = (a - b).abs() < a.abs() * (_MEETING * steps.roundoff)
        is_inexact = ((a.view(torch.int64) | b.view(torch.int64)) * 2 ** (11 + steps.bits)).bool()
        return is_near.logical_and_(is_inexact)

    def reciprocal(self, divisor: Tensor) -> Tensor:
        """A kernel may multiply by this in place of dividing."""
        return self._flushed(self.step(divisor.reciprocal()))

    def argument(self, values: Tensor) -> Tensor:
        """Of a function such as exp, which hardware computes as exp2(x * log2(e))."""
        return values * (1 + _ARGUMENT * self.precision.working.roundoff * self._signed_gain())

    def function(self, values: Tensor) -> Tensor:
        """The result of a function such as exp."""
        target = coarser(self.precision.steps, self.precision.functions)
        # A careful kernel keeps exp in range, as softmax does by subtracting the maximum.
        if self.limits_range and (values.isfinite() & (values.abs() > self.precision.working.largest)).any():
            self.limits_range, self.has_left_a_range = False, True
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
        # Even exact terms round as usual if a kernel scales them first.
        accumulator = self.precision.working if terms.are_exact else sums
        scatter, drift = chains.scatter_and_drift(accumulator, size, terms)
        width = partial * scatter
        if (kept := self._careful_share(accumulator, size, terms, width, drift)) is not None:
            width, drift = width * kept, drift * kept
        if (operands := terms.operands) and operands.truncates and chains.is_on_tensor_cores(sums, terms):
            drift = drift + 1.5 * operands.roundoff
        if steps.bits < sums.bits:  # the parts of a split sum are intermediates too
            width += terms.norm * (terms.additions > 0) * (_STORED_PARTS * steps.roundoff)
            if terms.stages:
                width += partial * (_STORED_STAGES * terms.stages**0.5 * steps.roundoff)
        error = torch.addcmul(self._within(width, total), total, drift, value=self._signed_gain())
        total = self._limited(total + _finite(error), sums)
        return self.step(total) if steps.bits < sums.bits else total

    def started_from(self, start: Tensor, total: Tensor, additions: int) -> Tensor:
        """A sum whose accumulator held `start` at first, so that each addition rounded a value of that size."""
        width = _ONE_STEP * self.precision.working.roundoff * min(additions, chains.SHORT) ** 0.5
        return total + _finite(start.abs() * self._hashed(total) * (self.gain * width / _WORD))

    def running_sum(self, totals: Tensor, terms: Terms, accumulate: Callable[[Tensor], Tensor]) -> Tensor:
        """Each addition's error stays in all later elements."""
        sums, size = self.precision.sums, totals.abs()
        width, drift = (terms.norm + size) * (_ONE_STEP * sums.roundoff), chains.drift(sums, size, terms)
        error = accumulate(_finite(self._within(width, totals))) + _finite(totals * drift * self._signed_gain())
        if (kept := self._careful_share(sums, size, terms, width * terms.additions**0.5, drift)) is not None:
            error *= kept
        totals = self._limited(totals + error, sums)
        return self.step(totals) if self.precision.steps.bits < sums.bits else totals

    def chain(self, values: Tensor, size: Tensor, count: float) -> Tensor:
        """The result of `count` steps in a row, each of which rounds a value of about this size."""
        roundoff = coarser(self.precision.steps, self.precision.sums).roundoff
        return values + _finite(self._within(size * (2 * _ONE_STEP * roundoff * count**0.5), values))

    def may_chain(self, additions: int) -> bool:
        """Whether so many terms may be added one by one."""
        if self.precision.chains or self.precision.sums.bits != SINGLE.bits or additions <= chains.SHORT:
            return True
        self.has_long_sums = True
        return False

    def _careful_share(self, sums: Format, size: Tensor, terms: Terms, width: Tensor, drift: Tensor) -> Tensor | None:
        """How much of a chain's errors a careful sum may have. None if it may have them all."""
        if self.precision.chains or not chains.may_be_too_long(sums, terms):
            return None
        of_a_chain = torch.hypot(width / 3**0.5, size * drift)
        kept = (chains.careful_spread(size, terms) / of_a_chain).nan_to_num_(1).clamp_(max=1)
        if not (kept < 1).any():
            return None
        self.has_long_sums = True
        return kept

    def _signed_gain(self) -> float:
        return self.random.choice((-self.gain, self.gain))

    def _hashed(self, values: Tensor) -> Tensor:
        return values.view(torch.int64) * (self.random.getrandbits(63) | 1)

    def _within(self, width: Tensor, like: Tensor) -> Tensor:
        """Errors that are spread evenly up to this width, and real or complex as `like` is."""

        def draw() -> Tensor:
            return (width * self._hashed(width)).mul_(self.gain / _WORD)

        return torch.complex(draw(), draw()) if like.is_complex() else draw()

    def _rounded(
        self, values: Tensor, target: Format, width: float, is_scaled: bool = False, is_true: bool = False
    ) -> Tensor:
        """Adds an error like that of rounding to the format. Its true grid would give every run the same one.

        Half the time the grid is stretched by a random factor, so that close values err alike, as they mostly do.
        Otherwise the error is a hash of the value, since close values can also lie on two sides of a tie.
        """
        if values.is_complex():  # the two parts of a product each cancel, so each errs as the whole does
            return values + _finite(self._within(values.abs() * (2 * width * target.roundoff), values))
        shift = 2 ** (11 + target.bits)  # multiplying a word by this keeps only the bits that rounding would drop
        if is_true:
            dropped = values.view(torch.int64) * shift
        elif self.random.random() < 0.5:
            dropped = (values * self.random.uniform(1, 2)).view(torch.int64).mul_(shift)
        else:
            dropped = self._hashed(values)
        size, is_inexact = values, (values.view(torch.int64) * shift).bool()
        # Subnormal values round in steps of a fixed size. Those of fp32 are rare, and are left to the runs for edges.
        has_subnormals = (target.tiny > SINGLE.tiny or self.limits_range) and not is_scaled
        if has_subnormals:
            size = values.abs()
            size = torch.minimum(size.clamp(min=target.tiny), size / (self.gain * width * target.roundoff))
            size = size.copysign(values) if is_true else size
            is_inexact |= (values / (2 * target.roundoff * target.tiny)).frac().abs() > 0
        moved = torch.addcmul(values, size, dropped, value=-self.gain * width * target.roundoff / _WORD)
        moved = torch.where(is_inexact, moved, values)
        if has_subnormals and is_true:  # what underflows errs one way, so that in a long sum it adds up
            moved = torch.where(values.abs() < target.tiny, values.lerp(_subnormal(values, target), self.gain), moved)
        return moved if is_scaled else self._limited(moved, target)

    def _limited(self, values: Tensor, target: Format, ceiling: Format | None = None) -> Tensor:
        """A declared format permits its rounding, also of subnormal values, but not its overflow."""
        if not self.limits_range or values.is_complex():
            return values
        is_tiny, is_huge = self._outside(values, target, ceiling or self.precision.working)
        values = torch.where(is_tiny, _subnormal(values, target), values)
        return torch.where(is_huge, values * math.inf, values)

    def _outside(self, values: Tensor, floor: Format, ceiling: Format) -> tuple[Tensor, Tensor]:
        """Which values lie below the one format's normal range, and which above the other's."""
        size = values.abs()
        is_tiny, is_huge = (size < floor.tiny) & (size > 0), size > ceiling.largest * (1 + ceiling.roundoff / 2)
        self.has_left_a_range = self.has_left_a_range or bool((is_tiny | is_huge).any())
        return is_tiny, is_huge

    def _flushed(self, values: Tensor) -> Tensor:
        """Hardware's functions give zero in place of a subnormal result. A library's round it."""
        if not (self.limits_range and self.flushes):
            return values
        return values * ~self._outside(values, self.precision.working, self.precision.working)[0]


def _subnormal(values: Tensor, target: Format) -> Tensor:
    """Rounded to whole steps of the format's least value."""
    least = 2 * target.roundoff * target.tiny
    return (values / least).round() * least if least else values


def _finite(errors: Tensor) -> Tensor:
    return errors.nan_to_num(0, 0, 0)
