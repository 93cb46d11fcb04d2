"""What a kernel of one precision may give, estimated from only as many noisy runs as a verdict needs."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.model.errors import OracleError
from kernelgate.tensors.rounding import is_integer, round_once
from kernelgate.tolerance.auto import edges
from kernelgate.tolerance.auto.escapes import CannotFollow
from kernelgate.tolerance.auto.measuring import LARGEST, Errors, Shares, measure
from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.operators import Kind
from kernelgate.tolerance.auto.precision import Precision
from kernelgate.tolerance.auto.runs import Oracle, Run
from kernelgate.tolerance.auto.spread import Exact, Floors, Spread, as_real, is_whole

_CLEAR = 0.65

_FOR_NARROW_OUTPUTS = 4  # times what a careful sum may lose, as their final rounding may itself cost a thousandth
_NEGLIGIBLE = 1  # roundoffs of a typical value: the spread that other algebra has after a function
_OUTLYING = 8  # times that, where an outlying value multiplies it
_RECURRENCE, _DEEPEST = 32, 256  # steps in a row: more than a closed formula has, and the most that count
_EDGE_RUNS = range(256)
_FIRST_EDGE_RUNS = (1, 2)  # one only lets values overflow and underflow, and one only makes larger errors
_KEPT_ELEMENTS = 2**22  # of runs, for the next output or answer that needs them
_ONE_IN = 1e6  # right outputs, at most, has an element whose spread few runs take for so small that it looks gross


class _Round(NamedTuple):
    """What so many runs settle, for all that more could change."""

    runs: int
    clear: float  # a margin, or a conditioning, under this stays under 1
    loose: float  # a conditioning over this stays over 1. It is at most 2
    gross: float  # errors that together are so many times their limit stay over it

    def settles_a_pass(self, shares: Shares, is_discrete: bool, is_strict: bool) -> bool:
        """Of whole numbers, more of these runs could only show that too many are at an edge."""
        is_known = not is_strict or shares.conditioning < self.clear or shares.conditioning > self.loose
        return is_known and (shares.margin < self.clear or is_discrete)

    def settles_a_failure(self, shares: Shares) -> bool:
        """Where terms cancel, a run may show nothing of an error that the next one does. That takes every run."""
        if shares.typical > self.gross:
            return shares.conditioning < self.clear
        return shares.is_well_conditioned and shares.largest > self.gross_element(shares)

    def gross_element(self, shares: Shares) -> float:
        """n runs find a spread F times too small once in (F / 1.65)^n times. A right error is under 3 of 8 spreads."""
        return max(0.62 * float((_ONE_IN * max(shares.measures.count, 1)) ** (1 / self.runs)), self.gross)


_ROUNDS = (_Round(1, _CLEAR, 1.85, math.inf), _Round(4, 0.8, 1.3, 20), _Round(12, 0.8, 1.15, 6), _Round(32, 1, 1, 6))
_AT_EDGES = 0.05  # of the elements, as at a ReLU after bfloat16 steps
_GUESSES = ((1, 8), (4, 2))  # runs, and times the limit on all errors together


class Outcome(NamedTuple):
    shares: Shares
    spread: Spread
    excused: Tensor | None = None


class Estimate:
    def __init__(
        self, oracle: Oracle, exact: Run, precision: Precision, places: Mapping[str, tuple[torch.device, Tensor | None]]
    ) -> None:
        """`places` names the outputs, each with the device to compare it on, and its ignored elements."""
        self.oracle, self.exact, self.precision, self.places = oracle, exact, precision, places
        self.runs = 0
        self.steps, self.has_long_sums = 0, False  # as its noisy runs tell
        may_flush = exact.trace.kinds & {Kind.FUNCTION, Kind.EXPONENTIAL, Kind.POWER, Kind.PRODUCT}
        least = precision.working.tiny if may_flush else 0.0
        has_functions = bool(exact.trace.kinds & {Kind.FUNCTION, Kind.EXPONENTIAL})
        # Algebra may be rewritten through a function, as expm1(x) is to exp(x) - 1, or a recurrence in chunks.
        regrouped = min(exact.trace.depth, _DEEPEST) / LARGEST if exact.trace.depth > _RECURRENCE else 0
        self._negligible = max(_NEGLIGIBLE * has_functions, regrouped) * precision.working.roundoff
        self._at_most = max(self._negligible, _OUTLYING * _NEGLIGIBLE * has_functions * precision.working.roundoff)
        floors = Floors(least, precision.steps.roundoff, has_functions)
        self.spreads = {
            name: Spread(_exact(exact, name, oracle.dtypes[name], *place), floors) for name, place in places.items()
        }
        self._kept_runs: dict[Hashable, Run | None] = {}
        self._has_left_a_range = False  # as its edge runs tell
        size = sum(values.numel() for values in exact.values.values() if isinstance(values, Tensor))
        # The edge runs of a sort follow the kernel's own order, so they serve no other answer.
        self._most_kept = 0 if Kind.SORT in exact.trace.kinds else _KEPT_ELEMENTS // max(size, 1)

    def judge(self, name: str, got: Tensor, is_strict: bool = True) -> Outcome:
        """`got` is real, and on the device of the comparison. `is_strict` makes sure of the conditioning too."""
        spread = self.spreads[name]
        for stage in _ROUNDS:
            if stage.runs < self.runs:
                continue
            self._extend(stage.runs)
            shares = self._measure(name, got)
            if stage.settles_a_pass(shares, spread.exact.is_discrete, is_strict):
                break
            if stage.settles_a_failure(shares):
                if not self._may_be_at_an_edge(name, got, shares):
                    return Outcome(shares, spread)
                outcome = self._with_edges(name, got, shares)
                if stage.settles_a_failure(outcome.shares) or stage is _ROUNDS[-1]:
                    return outcome
        return self._with_edges(name, got, shares)

    def allowed(self, name: str) -> Tensor:
        """How far from the exact value an element of any right output may be, unless it lies at an edge."""
        self._extend(_ROUNDS[-1].runs)
        spread = self.spreads[name]
        spread.negligible = self._at_most
        errors = Errors(round_once(spread.exact.values, spread.exact.dtype), spread, (), None)
        is_narrow = self.has_long_sums and spread.exact.dtype.itemsize < 4 and not spread.exact.is_discrete
        return errors.allowed + (_FOR_NARROW_OUTPUTS - 1) * LARGEST * errors.spread if is_narrow else errors.allowed

    def is_far_off(self, name: str, got: Tensor) -> bool:
        """A guess from few runs, which is good enough for advice and never for a verdict."""
        spread = self.spreads[name]
        for runs, too_far in () if spread.exact.is_discrete else _GUESSES:
            self._extend(runs)
            shares = self._measure(name, got)
            if shares.typical > too_far and not (self.exact.trace.has_edges and _are_few(got, spread, shares)):
                return True
        return False

    def other_answers(self, name: str, got: Tensor) -> Iterator[Tensor]:
        """Right ones, in which ties are taken in other orders and edges are crossed."""
        return (run for run in self._edge_runs(name, got) if run is not None)

    def lost_to_a_range(self, name: str, got: Tensor, outcome: Outcome) -> int:
        """The elements that were excused with no right digit, as the formula itself overflows or underflows."""
        if outcome.excused is None or outcome.spread.exact.is_discrete or not self._has_left_a_range:
            return 0
        noise = Noise(self.precision, "range", gain=0)
        noise.limits_range = noise.flushes = True
        run = self.oracle.try_run(noise, exact=self.exact) if outcome.excused.any() else None
        values = None if run is None else _like(run.values[name], outcome.spread.exact)
        return 0 if values is None else edges.lost_elements(got, outcome.spread, outcome.excused, values)

    def once(self, key: Hashable, make: Callable[[], Run | None]) -> Run | None:
        """A run that another output may need too. It is kept while there is room."""
        if key in self._kept_runs:
            return self._kept_runs[key]
        run = make()
        if len(self._kept_runs) < self._most_kept:
            self._kept_runs[key] = run
        return run

    def _may_be_at_an_edge(self, name: str, got: Tensor, shares: Shares) -> bool:
        """For a gross error. A smooth formula, if well-conditioned and in range, has no edge to explain one."""
        spread = self.spreads[name]
        is_smooth = not (self.exact.trace.has_edges or spread.exact.is_discrete or math.isinf(shares.largest))
        if not (is_smooth and shares.is_well_conditioned):
            return True
        runs = self._edge_runs(name, got, _FIRST_EDGE_RUNS)
        excused = edges.excused_elements(got, spread, shares.measures.offending, runs)
        return bool(excused.any()) or self._has_left_a_range

    def _with_edges(self, name: str, got: Tensor, shares: Shares) -> Outcome:
        spread = self.spreads[name]
        if shares.largest <= 1:
            return Outcome(shares, spread)
        excused = edges.excused_elements(got, spread, shares.measures.offending, self._edge_runs(name, got))
        return Outcome(self._measure(name, got, excused) if excused.any() else shares, spread, excused)

    def _measure(self, name: str, got: Tensor, excused: Tensor | None = None) -> Shares:
        """What a careful sum may lose bounds each element. Within that, all may err alike, as a chain's do."""
        shares = self._measure_with_other_algebra(name, got, excused)
        if not self.has_long_sums or shares.margin < _CLEAR:
            return shares
        largest = shares.largest / (_FOR_NARROW_OUTPUTS if got.itemsize < 4 else 1)
        if largest > 1:
            return shares
        self._of_chains._extend(self.runs)
        self._of_chains.spreads[name].negligible = self._negligible
        of_chains = measure(got, self._of_chains.spreads[name], excused)
        largest = max(largest, min(of_chains.largest, shares.largest))  # a chain is never the more exact
        return replace(shares, largest=largest, typical=of_chains.typical, lean=of_chains.lean)

    def _measure_with_other_algebra(self, name: str, got: Tensor, excused: Tensor | None) -> Shares:
        """A clear pass is spared its cost. One element may err by more than all together may."""
        spread = self.spreads[name]
        spread.negligible = min(spread.negligible, self._negligible)
        shares = measure(got, spread, excused)
        if shares.margin >= _CLEAR and spread.negligible != self._negligible:
            spread.negligible = self._negligible
            shares = measure(got, spread, excused)
        if _CLEAR <= shares.largest <= _OUTLYING and self._at_most > self._negligible:
            spread.negligible = self._at_most
            shares = replace(measure(got, spread, excused), typical=shares.typical, lean=shares.lean)
        return shares

    @cached_property
    def _of_chains(self) -> "Estimate":
        return Estimate(self.oracle, self.exact, replace(self.precision, chains=True), self.places)

    def _extend(self, runs: int) -> None:
        while self.runs < runs:
            noise = Noise(self.precision, f"run {self.runs}")
            noise.casts_truly, noise.simplifies = self.runs % 8 == 3, self.runs % 2 == 0
            try:
                run = self.oracle.run(noise, exact=self.exact)
            except CannotFollow:
                raise
            except OracleError as error:
                raise CannotFollow(f"it fails when its steps are rounded as a kernel's may be: {error}") from None
            for name, spread in self.spreads.items():
                if (values := _like(run.values[name], spread.exact)) is None:
                    raise CannotFollow(f"the shape of {name} changes when its steps are rounded")
                if spread.exact.is_discrete and not is_whole(values):  # the exact values were whole only by chance
                    spread.exact = spread.exact._replace(is_discrete=False, is_indices=False, is_packed=False)
                spread.add(values)
            self.runs += 1
            self.steps, self.has_long_sums = noise.steps, self.has_long_sums or noise.has_long_sums

    def _edge_runs(self, name: str, got: Tensor, numbers: Iterable[int] = _EDGE_RUNS) -> Iterator[Tensor | None]:
        """None for a run that the oracle's own assertions stop, or whose shape is another."""
        for number in numbers:
            run = self.once(number, partial(self._edge_run, number, got))
            yield None if run is None else _like(run.values[name], self.spreads[name].exact)

    def _edge_run(self, number: int, got: Tensor) -> Run | None:
        noise = Noise(self.precision, f"edge {number}", edges.GAIN if number > 1 else 0)
        noise.limits_range, noise.keeps_scalars, noise.kernels_answer = number % 2 == 1, number % 4 in (1, 2), got
        noise.cancels, noise.flushes = number % 4 in (0, 3), number % 8 != 3
        run = self.oracle.try_run(noise, exact=self.exact)
        self._has_left_a_range |= noise.has_left_a_range or run is None
        return run


def _are_few(got: Tensor, spread: Spread, shares: Shares) -> bool:
    """Whether some elements are wrong, but no more than could lie at an edge."""
    wrong = (Errors(got, spread, index, None).in_spreads > LARGEST for index in shares.measures.offending)
    return 0 < sum(int(each.sum()) for each in wrong) < _AT_EDGES * shares.measures.count


def _exact(run: Run, name: str, dtype: torch.dtype, device: torch.device, ignored: Tensor | None) -> Exact:
    values = _as_output(run.values[name], dtype).to(device)
    if ignored is not None:
        ignored = ignored.to(device)
        ignored = ignored[..., None].expand(values.shape) if dtype.is_complex else ignored
    kinds = run.trace.kinds
    is_discrete = (is_integer(dtype) or Kind.JUMP in kinds) and is_whole(values)
    # A quantizer's codes are narrow, and may follow from `max`.
    is_indices = is_discrete and (
        bool(kinds & {Kind.ORDER, Kind.SORT})
        if dtype in (torch.int32, torch.int64)
        else is_integer(dtype) and Kind.SORT in kinds and Kind.JUMP not in kinds
    )
    is_packed = is_discrete and is_integer(dtype) and (dtype.itemsize == 1 or run.trace.has_packed)
    return Exact(values, dtype.to_real(), ignored, is_discrete, is_indices, is_packed)


def _as_output(values: object, dtype: torch.dtype) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, dtype=_dtype_of_number(values))
    return as_real(tensor.to(torch.complex128)) if dtype.is_complex else tensor


def _dtype_of_number(value: object) -> torch.dtype | None:
    return {float: torch.float64, complex: torch.complex128}.get(type(value))


def _like(values: object, exact: Exact) -> Tensor | None:
    tensor = as_real(_as_output(values, exact.dtype))
    return tensor.to(exact.values.device) if tensor.shape == exact.values.shape else None
