"""Recognize a result that was rounded toward zero, where the limit on the mean signed error cannot.

If a whole row shares one rounded factor, or sums are narrow, a right kernel's errors lean as far as truncation's do.
But they do not leave every element at just the value that truncation gives. So this guesses what the kernel had before
its last rounding, and compares.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.tensors.bits import pieces
from kernelgate.tensors.rounding import is_integer, neighbour, round_once, round_toward_zero, widen
from kernelgate.tolerance.auto.estimate import Estimate, Outcome
from kernelgate.tolerance.auto.measuring import LEAN
from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.precision import SINGLE
from kernelgate.tolerance.auto.runs import Run
from kernelgate.tolerance.auto.shadows import Rounding

_SAMPLE = 2**16  # elements
_ENOUGH = 20  # different significands that truncation has moved. A right kernel matches each about half the time
_STRAYS = 1 / 16  # for each element that it moves: those which the kernel's own fp32 errors take across a step
_BETTER = 4  # times as many strays must be left by a factor on each row
_LONG_ROW = 128  # elements


class _Guess(NamedTuple):
    """Where a fused kernel rounds before its result, as a norm may before its weight and before its bias."""

    steps: tuple[int, ...]  # counted back from the last
    rounding: Rounding = round_once
    function: int | None = None  # so many steps from the nearest lies a function's result, if that is rounded too


_GUESSES = (
    *(_Guess(steps, rounding) for rounding in (round_once, round_toward_zero) for steps in ((1,), (2,), (1, 2))),
    *(_Guess(steps, function=side) for steps in ((1,), ()) for side in (0, 1, -1)),
)


def is_truncated(name: str, got: Tensor, estimate: Estimate, outcome: Outcome) -> bool:
    """For an output that has passed the three limits."""
    exact, measures, precision = outcome.spread.exact, outcome.shares.measures, estimate.precision
    if is_integer(got.dtype) or got.itemsize > 2 or measures.moved < max(_ENOUGH, measures.count / 32):
        return False
    if any(each and each.truncates for each in (precision.steps, precision.operands, precision.sums)):
        return False
    index = next(pieces(got.shape, _SAMPLE))
    sample, judged = got[index], exact.unignored(exact.values[index].isfinite(), index)
    for run in _guesses(estimate, outcome):
        answer = run.values[name] if run else None
        if not isinstance(answer, Tensor) or answer.shape != got.shape:
            continue
        if (verdict := _was_cut(sample, widen(answer[index].to(got.device)), judged)) is not None:
            return verdict
    return False


def _guesses(estimate: Estimate, outcome: Outcome) -> Iterator[Run | None]:
    """All but the first cost a run, so they are only for what the limit on leaning may have missed."""
    yield estimate.exact
    spread, measures, dtype = outcome.spread, outcome.shares.measures, outcome.spread.exact.dtype
    lean = measures.size * torch.finfo(dtype).eps / 3  # that truncation gives
    if estimate.precision.steps.bits >= SINGLE.bits or LEAN * spread.lean < lean / 3:
        return
    run = estimate.oracle.try_run
    yield estimate.once(round_once, partial(run, rounding=round_once))  # as eager PyTorch rounds
    if measures.lean > -lean / 4:
        return
    yield estimate.once(round_toward_zero, partial(run, rounding=round_toward_zero))
    for guess in _GUESSES:
        yield estimate.once((guess, dtype, estimate.steps), partial(run, _Guessed(estimate, guess, dtype)))


class _Guessed(Noise):
    """Makes no error, but really rounds where the guess says."""

    def __init__(self, estimate: Estimate, guess: _Guess, dtype: torch.dtype) -> None:
        super().__init__(estimate.precision, "", gain=0)
        self.guess, self.dtype, self.last_step = guess, dtype, estimate.steps

    def step(self, values: Tensor) -> Tensor:
        self.steps += 1
        is_chosen = self.last_step - self.steps in self.guess.steps and not values.is_complex()
        return widen(self.guess.rounding(values, self.dtype)) if is_chosen else values

    def function(self, values: Tensor) -> Tensor:
        if (side := self.guess.function) is None or values.is_complex():
            return values
        nearest = round_once(values, self.dtype)
        return neighbour(nearest, widen(nearest) * 2.0**side) if side else widen(nearest)


def _was_cut(got: Tensor, values: Tensor, judged: Tensor) -> bool | None:
    """Whether these values were rounded toward zero or to nearest. None if the kernel had others."""
    limits, size = torch.finfo(got.dtype), values.abs()
    judged = judged & (size >= limits.tiny) & (size <= limits.max)
    theirs, cut, nearest = widen(got), widen(round_toward_zero(values, got.dtype)), widen(round_once(values, got.dtype))
    is_telling, is_stray = judged & (cut != nearest), judged & (theirs != cut)
    if _fitting_rows(judged & (theirs != nearest), is_telling) is not None:
        return False
    if (rows := _fitting_rows(is_stray, is_telling)) is None:
        return None
    got, size, judged, is_telling, is_stray = (tensor[rows] for tensor in (got, size, judged, is_telling, is_stray))
    if len(size[is_telling].frexp().mantissa.unique()) < _ENOUGH:
        return None
    # Many short rows would not all have the factor that imitates truncation.
    dimensions = [dimension for dimension, length in enumerate(got.shape) if length >= min(16, max(got.shape))]
    unexplained = min(_strays_of_a_factor(got, size, judged, dimension) for dimension in dimensions)
    return unexplained > _BETTER * (int(is_stray.sum()) + 1 / 2)


def _fitting_rows(is_stray: Tensor, is_telling: Tensor) -> Tensor | None:
    """An index of those with few strays, if they are a quarter of all. Short rows count only together."""
    dimensions = -1 if is_stray.shape[-1] >= _LONG_ROW else None
    telling = is_telling.sum(dimensions)
    rows = is_stray.sum(dimensions) < _STRAYS * telling
    return rows if 4 * (telling * rows).sum() >= telling.sum().clamp(min=1) else None


def _strays_of_a_factor(got: Tensor, size: Tensor, judged: Tensor, dimension: int) -> int:
    """The fewest elements that are left, if each row is scaled by the factor that suits it best and rounded to nearest.

    A factor just under 1 can move every value of a coarse grid by one step, exactly as truncation does.
    """
    theirs = widen(got)
    least, most = ((theirs + neighbour(got, theirs * toward)).abs() / 2 / size for toward in (0, 2))
    factors = torch.cat([least * (1 - 2.0**-20), most * (1 + 2.0**-20)], dimension)
    changes = torch.cat([judged.long(), -judged.long()], dimension)  # in how many elements fit, at each such factor
    fitting = changes.gather(dimension, factors.argsort(dimension)).cumsum(dimension).amax(dimension)
    return int(judged.sum() - fitting.sum())
