"""What a kernel of one precision may give, estimated from only as many noisy runs as a verdict needs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.model.errors import OracleError
from kernelgate.tensors.rounding import is_integer
from kernelgate.tolerance.auto import edges
from kernelgate.tolerance.auto.escapes import CannotFollow
from kernelgate.tolerance.auto.measuring import Shares, measure
from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.operators import Kind
from kernelgate.tolerance.auto.precision import Precision
from kernelgate.tolerance.auto.runs import Oracle, Run
from kernelgate.tolerance.auto.spread import Exact, Spread, as_real, is_whole

_CLEAR = 0.65
# So many runs, and the margin under which they settle a pass.
_ROUNDS = ((1, _CLEAR), (4, 0.8), (12, 0.8), (32, math.inf))
_GROSS = 20  # times the limit on all errors together, which no number of further runs would make up
_GUESSES = ((1, 8), (4, 2))  # runs, and times that limit
_FOR_NARROW_OUTPUTS = 4  # times what a careful sum may lose, as their final rounding may itself cost a thousandth
_MOST_EDGE_RUNS = 256
_KEPT_ELEMENTS = 2**22  # of edge runs, for the next output or answer that needs them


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
        self.spreads = {
            name: Spread(
                _exact(exact, name, oracle.dtypes[name], *place), least, precision.steps.roundoff, has_functions
            )
            for name, place in places.items()
        }
        self._kept_runs: list[Run | None] = []
        size = sum(values.numel() for values in exact.values.values() if isinstance(values, Tensor))
        # The edge runs of a sort follow the kernel's own order, so they serve no other answer.
        self._most_kept = 0 if Kind.SORT in exact.trace.kinds else _KEPT_ELEMENTS // max(size, 1)

    def judge(self, name: str, got: Tensor) -> Outcome:
        """`got` is real, and on the device of the comparison."""
        spread = self.spreads[name]
        for runs, enough in _ROUNDS:
            if runs < self.runs:
                continue
            self._extend(runs)
            shares = self._measure(name, got)
            # Of whole numbers, more of these runs could only show that too many are at an edge.
            if shares.conditioning < enough and (shares.margin < enough or spread.exact.is_discrete):
                break
            if runs > 1 and shares.typical > _GROSS:
                outcome = self._with_edges(name, got, shares)
                if outcome.shares.typical > _GROSS:
                    return outcome
        return self._with_edges(name, got, shares)

    def is_far_off(self, name: str, got: Tensor) -> bool:
        """A guess from few runs, which is good enough for advice and never for a verdict."""
        spread = self.spreads[name]
        for runs, too_far in () if spread.exact.is_discrete else _GUESSES:
            self._extend(runs)
            if self._measure(name, got).typical > too_far:
                return True
        return False

    def other_answers(self, name: str, got: Tensor) -> Iterator[Tensor]:
        """Right ones, in which ties are taken in other orders and edges are crossed."""
        return (run for run in self._edge_runs(name, got) if run is not None)

    def _with_edges(self, name: str, got: Tensor, shares: Shares) -> Outcome:
        spread = self.spreads[name]
        if shares.largest <= 1:
            return Outcome(shares, spread)
        excused = edges.excused_elements(got, spread, self._edge_runs(name, got))
        return Outcome(self._measure(name, got, excused), spread, excused)

    def _measure(self, name: str, got: Tensor, excused: Tensor | None = None) -> Shares:
        """What a careful sum may lose bounds each element. Within that, all may err alike, as a chain's do."""
        shares = measure(got, self.spreads[name], excused)
        if not self.has_long_sums or shares.margin < _CLEAR:
            return shares
        largest = shares.largest / (_FOR_NARROW_OUTPUTS if got.itemsize < 4 else 1)
        if largest > 1:
            return shares
        self._of_chains._extend(self.runs)
        of_chains = measure(got, self._of_chains.spreads[name], excused)
        return replace(shares, largest=max(largest, of_chains.largest), typical=of_chains.typical, lean=of_chains.lean)

    @cached_property
    def _of_chains(self) -> "Estimate":
        return Estimate(self.oracle, self.exact, replace(self.precision, chains=True), self.places)

    def _extend(self, runs: int) -> None:
        while self.runs < runs:
            noise = Noise(self.precision, f"run {self.runs}")
            try:
                run = self.oracle.run(noise)
            except CannotFollow:
                raise
            except OracleError as error:
                raise CannotFollow(f"it fails when its steps are rounded as a kernel's may be: {error}") from None
            for name, spread in self.spreads.items():
                if (values := _like(run.values[name], spread.exact)) is None:
                    raise CannotFollow(f"the shape of {name} changes when its steps are rounded")
                spread.add(values)
            self.runs += 1
            self.steps, self.has_long_sums = noise.steps, self.has_long_sums or noise.has_long_sums

    def _edge_runs(self, name: str, got: Tensor) -> Iterator[Tensor | None]:
        """None for a run that the oracle's own assertions stop, or whose shape is another."""
        for number in range(_MOST_EDGE_RUNS):
            run = self._kept_runs[number] if number < len(self._kept_runs) else self._edge_run(number, got)
            if number == len(self._kept_runs) < self._most_kept:
                self._kept_runs.append(run)
            yield None if run is None else _like(run.values[name], self.spreads[name].exact)

    def _edge_run(self, number: int, got: Tensor) -> Run | None:
        noise = Noise(self.precision, f"edge {number}", edges.GAIN if number > 1 else 0)
        noise.limits_range, noise.keeps_scalars, noise.kernels_answer = number % 2 == 1, number % 4 in (1, 2), got
        try:
            return self.oracle.run(noise)
        except OracleError:
            return None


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
