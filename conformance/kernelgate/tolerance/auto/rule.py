"""The rule `auto`, for all of a case's outputs that have it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from kernelgate.model.errors import OracleError, told_from
from kernelgate.tensors.rounding import round_once, widen
from kernelgate.tolerance.auto import diagnosis, quantized, ties, truncation
from kernelgate.tolerance.auto.diagnosis import Keys
from kernelgate.tolerance.auto.estimate import Estimate, Outcome
from kernelgate.tolerance.auto.measuring import LARGEST, Errors
from kernelgate.tolerance.auto.precision import Precision
from kernelgate.tolerance.auto.runs import Oracle, Run
from kernelgate.tolerance.auto.spread import Exact, as_real
from kernelgate.tolerance.comparison import Ruling
from kernelgate.tolerance.mismatches import Mismatches

Place = tuple[torch.device, Tensor | None]  # where an output is compared, and its ignored elements
FEW = 2**-14  # of an output's elements: rounding would show in more


class IllConditioned(OracleError):
    """The allowance is as large as the values, so meeting it proves nothing."""


class AutoRule:
    def __init__(
        self,
        oracle: Oracle,
        exact: Run,
        keys: Mapping[str, Keys],
        places: Mapping[str, Place],
        inputs: Mapping[str, Any] | None = None,
    ) -> None:
        """For each output, `keys` are those under its `auto`. They may name some of the `inputs`."""
        self.oracle, self.exact, self.keys, self.places = oracle, exact, keys, places
        precisions = {name: Precision.declared(keys[name], oracle.dtypes[name]) for name in keys}
        shared = {
            precision: Estimate(oracle, exact, precision, {n: places[n] for n in keys if precisions[n] == precision})
            for precision in set(precisions.values())
        }
        self._estimates = {name: shared[precision] for name, precision in precisions.items()}
        self._lost_inputs = {precision: quantized.lost_input(precision, inputs or {}) for precision in shared}

    def judge(self, name: str, got: Tensor, is_strict: bool = True) -> Ruling:
        """Raises IllConditioned. Where that is no error, turn `is_strict` off, and no runs are spent on making sure."""
        estimate = self._estimates[name]
        got = as_real(got.to(self.places[name][0]))
        if (lost_input := self._lost_inputs[estimate.precision]) and not _has_stray_nan(
            got, estimate.spreads[name].exact
        ):
            raise IllConditioned(
                f"{name} cannot be judged by the rule {self._title(name)}: many values of {lost_input} round to zero "
                "in that format. Choose data whose values are closer in size, or declare a finer precision"
            )
        outcome = estimate.judge(name, got, is_strict)
        if outcome.shares.margin > 1 and self.exact.trace.has_quantized:
            # A cast permits a rounding and does not demand it, so a kernel may also keep more than 8 bits.
            oracle = self.oracle._replace(quantizes=False)
            unquantized = self._other_estimate(name, self.keys[name], oracle, oracle.run())
            if (other := unquantized.judge(name, got, is_strict)).shares.margin <= 1:
                estimate, outcome = unquantized, other
        shares, wrong = outcome.shares, Mismatches(got.shape)
        spread = shares.measures.spread / shares.measures.size if shares.measures.size else 0.0
        ruling = Ruling(shares.margin, shares.measures.bounded, [], wrong, self._title(name), spread)
        if shares.margin <= 1:
            if shares.conditioning >= 1:
                raise IllConditioned(self._describe_conditioning(name, outcome))
            if fault := _fault_of_the_whole(name, got, estimate, outcome):
                return ruling._replace(margin=math.inf, lines=[fault])
            if lost := estimate.lost_to_a_range(name, got, outcome):
                raise IllConditioned(
                    f"{name} cannot be judged by the rule {self._title(name)}: {lost:,} of its elements have no right "
                    "digit, but a step of the oracle's own formula overflows or underflows on this data. "
                    "Choose data that keeps every step in range, or write the formula so that it stays there"
                )
            return ruling
        lines = list(self._describe_failure(name, got, outcome, wrong))
        # A lean shows in more than a few elements, and does not explain a NaN.
        if shares.largest > 1 and wrong.count < FEW * got.numel():
            return ruling._replace(lines=lines)
        if (lean := diagnosis.lean(got, outcome)) and not _has_stray_nan(got, outcome.spread.exact):
            lines.append(lean)
        return ruling._replace(lines=lines)

    def coarser_declarations(self, name: str) -> list[Keys]:
        """The narrowest first. Ask only after the output has been judged."""
        has_long_sums, dtype = self._estimates[name].has_long_sums, self.oracle.dtypes[name]
        return list(diagnosis.coarser_declarations(self.keys[name], dtype, self.exact.trace, has_long_sums))

    def may_pass_with(self, name: str, got: Tensor, declaration: Keys) -> bool:
        """A quick guess, which errs toward yes."""
        estimate = self._other_estimate(name, {**self.keys[name], **declaration}, self.oracle, self.exact)
        return not estimate.is_far_off(name, as_real(got.to(self.places[name][0])))

    def _other_estimate(self, name: str, keys: Keys, oracle: Oracle, exact: Run) -> Estimate:
        return Estimate(oracle, exact, Precision.declared(keys, oracle.dtypes[name]), {name: self.places[name]})

    def _title(self, name: str) -> str:
        keys = ", ".join(f"{key}: {value}" for key, value in self.keys[name].items())
        return f"auto: {{{keys}}}" if keys else "auto"

    def _describe_failure(self, name: str, got: Tensor, outcome: Outcome, wrong: Mismatches) -> Iterator[str]:
        shares, exact = outcome.shares, outcome.spread.exact
        # If no element is wrong by itself, show those that come nearest.
        threshold = LARGEST if shares.largest > 1 else shares.measures.largest / 2
        for index in shares.measures.offending or exact.pieces():
            errors = Errors(got, outcome.spread, index, outcome.excused)
            allowed = errors.allowed_from_rounded
            flat = [tensor.reshape(-1) for tensor in (errors.in_spreads, errors.got, errors.rounded, allowed)]
            wrong.add(index, None, flat[0] / threshold, flat[1], [flat[2]], allowed=flat[3])
        count = got.numel() - (0 if exact.ignored is None else int(exact.ignored.sum()))
        if shares.largest > 1:
            yield f"{wrong.count:,} of {count:,} elements are wrong (the rule {self._title(name)})"
        elif shares.typical > 1:
            yield (
                f"the errors together are {told_from(shares.typical)} times as large as the rule {self._title(name)} "
                "allows, though no element is wrong by itself"
            )
        else:
            yield (
                f"the mean signed error is {told_from(shares.lean)} times as large as the rule {self._title(name)} "
                "allows, though no element is wrong by itself"
            )
        yield from wrong.lines()

    def _describe_conditioning(self, name: str, outcome: Outcome) -> str:
        measures = outcome.shares.measures
        size = measures.size / measures.count
        allowance = (2 if outcome.spread.exact.is_discrete else LARGEST) * measures.spread / measures.count
        return (
            f"{name} is too ill-conditioned for the rule {self._title(name)}: rounding alone may move an element by "
            f"{allowance:.3g} on average, and their mean size is {size:.3g}, so a wrong kernel could pass. "
            "Choose data or a formula that cancels less, declare a finer precision, or give another tolerance"
        )


def _has_stray_nan(got: Tensor, exact: Exact) -> bool:
    """Or Inf, where the answer is a number. No precision explains that."""
    is_stray = ~widen(got).isfinite() & widen(round_once(exact.values, got.dtype)).isfinite()
    return bool(exact.unignored(is_stray, ()).any())


def _fault_of_the_whole(name: str, got: Tensor, estimate: Estimate, outcome: Outcome) -> str | None:
    """One that leaves an output within all three limits."""
    if truncation.is_truncated(name, got, estimate, outcome):
        return "each element is rounded toward zero, as from truncation, and not to the nearest value"
    if outcome.excused is None or not (orders := estimate.exact.trace.orders):
        return None
    return ties.broken_choice(got, outcome.spread.exact, outcome.excused, orders, estimate.other_answers(name, got))
