"""The rule `distribution` for floats, as in dropout: each element is one of its candidates, drawn at the stated rates.

An output shows which candidate the kernel picked for each element. The other rules then judge it, and its gradients,
by the oracle with those picks. This module reads the picks, and tests them as `distributions.py` tests a sampler's.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.answers import OneOf
from kernelgate.model.errors import OracleError
from kernelgate.tensors.rounding import round_once, widen
from kernelgate.tensors.seeds import seed_for
from kernelgate.tolerance.distributions import FALSE_ALARMS, Outcome, divergence

_SLACK = 2.0**-15  # in a rate, for a kernel that compares 16 random bits with a threshold
_NEAR = 2.0**-5  # of the usual gap between candidates: the largest error that may blur a pick
_WINDOW = 2**18  # draws within which every distance is tried


def with_picks(name: str, answer: OneOf, picks: Tensor | None) -> Tensor:
    """One value, through which autograd and `auto` can follow. With no picks, a sample that is the same each time."""
    candidates = _candidates(name, answer)
    result = candidates[0]
    if picks is None:
        generator = torch.Generator().manual_seed(seed_for(f"a sample of {name}"))
        picks = torch.bucketize(torch.rand(result.shape, generator=generator), torch.tensor(answer.rates).cumsum(0))
    for index, candidate in enumerate(candidates[1:], 1):
        result = torch.where(picks.to(result.device) >= index, candidate, result)
    return result


def _candidates(name: str, answer: OneOf) -> list[Tensor]:
    tensors = [each for each in answer.candidates if isinstance(each, Tensor)]
    if len(tensors) < len(answer.candidates) or len({tensor.shape for tensor in tensors}) > 1:
        raise OracleError(f"{name}: candidates with rates must be tensors of one shape")
    return tensors


class Reading(NamedTuple):
    picks: Tensor  # the index of each element's nearest candidate
    unsure: Tensor  # where another may have been picked
    blurred: Tensor  # of those, the ones that would be right for one pick and wrong for another


class _Counts(NamedTuple):
    """For some sets of trials: how many there are, and in how many something happened."""

    trials: Tensor
    hits: Tensor
    chance: float
    words: list[str] | str  # of each set; or one text with a place for a set's index
    overlap: int = 1  # the trials of a set fall into this many groups, each of independent ones


class Rates:
    """An oracle's candidates for one output."""

    def __init__(self, name: str, answer: OneOf, dtype: torch.dtype) -> None:
        assert answer.rates
        self.rates, self.dtype = answer.rates, dtype
        self.values = [widen(round_once(each.detach(), dtype)) for each in _candidates(name, answer)]
        self.shape, self.device = self.values[0].shape, self.values[0].device
        pairs = [(a - b).abs() for a, b in itertools.combinations(self.values, 2)]
        self.gap = torch.stack(pairs).amin(0) if pairs else torch.zeros_like(self.values[0].real)
        finite = self.gap[self.gap.isfinite()]
        self.near = _NEAR * float(finite.mean()) if finite.numel() else 0.0

    @cached_property
    def shows_its_pick(self) -> Tensor:
        """The elements whose candidates lie so far apart that a right kernel's pick is never unsure."""
        size = torch.stack(self.values).abs().amax(0)
        return self.gap.isfinite() & (self.gap > 4 * self._step(size) + 2 * self.near)

    def read(self, got: Tensor) -> Reading:
        got = widen(got.to(self.device))
        distances = self._distances(got)
        nearest, picks = distances.min(0)
        if len(self.values) == 1 or not got.numel():
            nowhere = torch.zeros_like(picks, dtype=torch.bool)
            return Reading(picks, nowhere, nowhere)
        rounding = self._step(got)
        largest_error = float((nearest - rounding).nan_to_num(0, 0, 0).max().clamp(min=0))
        second = distances.scatter(0, picks[None], math.inf).amin(0)
        unsure = second <= 2 * rounding + min(4 * largest_error, self.near)
        return Reading(picks, unsure | ~got.isfinite(), unsure & got.isfinite() & (nearest > 0) & (self.gap > 0))

    def judge(self, calls: Tensor, ignored: Tensor | None = None) -> Outcome:
        """`calls` has the outputs of several calls, along its first dimension."""
        # Which elements count must not depend on the draws, or the bound would not hold.
        counted = self.shows_its_pick if ignored is None else self.shows_its_pick & ~ignored.to(self.device)
        if not counted.any():
            return Outcome(0.0, None)
        picks = torch.stack([self._distances(widen(got.to(self.device))).min(0).indices.byte() for got in calls])
        counted = counted.expand_as(picks)
        indices = range(len(self.rates) == 2, len(self.rates))  # of two candidates, one tells all
        tests = [test for index in indices for test in _tests(picks == index, counted, index, self.rates[index])]
        limit = math.log(2 * sum(test.trials.numel() for test in tests) / FALSE_ALARMS)
        found = list(map(_most_surprising, tests))
        surprise, words = max(found)
        if found[0][0] > limit:  # a wrong rate upsets every other count
            words = found[0][1]
        return Outcome(surprise / limit, f"{words} (the rule distribution)" if surprise > limit else None)

    def _distances(self, got: Tensor) -> Tensor:
        """A kernel that multiplies Inf by a mask gives NaN, so all values that are not finite count as alike."""
        each = [torch.where(got.isfinite() | value.isfinite(), (got - value).abs(), 0) for value in self.values]
        return torch.stack(each).nan_to_num(math.inf, math.inf)

    def _step(self, values: Tensor) -> Tensor:
        limits = torch.finfo(self.dtype)
        return limits.eps * values.abs().clamp(min=limits.tiny)


def _tests(picked: Tensor, counted: Tensor, index: int, rate: float) -> Iterator[_Counts]:
    """Both tensors have the calls along their first dimension."""
    picked, what = picked & counted, f"draws are candidate {index}"
    yield _Counts(counted.sum()[None], picked.sum()[None], rate, [what])
    for dim, size in enumerate(picked.shape):
        trials, hits = (each.movedim(dim, 0).reshape(size, -1).sum(1) for each in (counted, picked))
        yield _Counts(
            trials, hits, rate, f"{what} at index {{}} of dimension {dim - 1}" if dim else f"{what} in call {{}}"
        )

    # Each draw is in two pairs, so a set of pairs is two groups of independent ones.
    differ, pairs = 2 * rate * (1 - rate), "pairs of draws differ"
    flat = picked.flatten(), counted.flatten()
    far = [2**bits for bits in range(_WINDOW.bit_length() - 1, (picked[0].numel() - 1).bit_length())]
    steps = [(picked, counted, dim, 1) for dim in range(picked.dim())] + [(*flat, 0, step) for step in far]
    words = [f"between neighbours along dimension {dim}" for dim in range(picked.dim() - 1)]
    words = ["from one call to the next", *words, *(f"at a distance of {step:,} elements" for step in far)]
    trials, hits = torch.stack([_pairs_along(*step) for step in steps]).T
    yield _Counts(trials, hits, differ, [f"{pairs} {each}" for each in words], overlap=2)
    trials, hits = _pairs_at_every_distance(*(each[:_WINDOW] for each in flat))
    yield _Counts(trials, hits, differ, f"{pairs} at a distance of {{:,}} elements", overlap=2)


def _pairs_along(picked: Tensor, counted: Tensor, dim: int, step: int) -> Tensor:
    """How many pairs count, and how many of those differ."""
    length = picked.shape[dim] - step
    both = counted.narrow(dim, 0, length) & counted.narrow(dim, step, length)
    differ = picked.narrow(dim, 0, length) != picked.narrow(dim, step, length)
    return torch.stack([both.count_nonzero(), (both & differ).count_nonzero()])


def _pairs_at_every_distance(picked: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    size = len(picked)
    ones = counted.cpu().double()
    spectra = torch.fft.rfft(torch.stack([ones, ones - 2 * picked.cpu()]), 2 << (size - 1).bit_length())
    trials, agreement = torch.fft.irfft(spectra * spectra.conj())[:, :size].round()
    trials[0] = agreement[0] = 0  # a draw and itself
    return trials, (trials - agreement) / 2


def _most_surprising(test: _Counts) -> tuple[float, str]:
    """Minus the logarithm of Chernoff's bound on the least likely count, and that count in words."""
    trials = test.trials.cpu().double()
    shares = test.hits.cpu() / trials.clamp(min=1)
    slack = _SLACK * test.overlap
    nearest = shares.clamp(max(test.chance - slack, _SLACK), min(test.chance + slack, 1 - _SLACK))
    surprise, index = (trials / test.overlap * divergence(shares, nearest)).max(0)
    words = test.words.format(int(index)) if isinstance(test.words, str) else test.words[int(index)]
    return float(surprise), f"{shares[index]:.2%} of {int(trials[index]):,} {words}, where {test.chance:.2%} is due"
