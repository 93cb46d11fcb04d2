"""The oracle's answer to one draw, ready to judge any call's outputs."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.engine.data.masks import mask
from kernelgate.engine.differences import differ
from kernelgate.engine.oracle import derived, picks, unusual_data
from kernelgate.engine.oracle.forms import check_declared, output_forms
from kernelgate.engine.oracle.non_finite import NonFinite
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.engine.outcomes import KernelRaised
from kernelgate.engine.usercode import functions
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.model.verdict import ILL_CONDITIONED, Judged
from kernelgate.spec.plans import TensorPlan, gradient_of
from kernelgate.tensors.bits import bits_differ, name_of
from kernelgate.tensors.rounding import is_integer
from kernelgate.tensors.trees import root_of
from kernelgate.tolerance.auto.escapes import CannotFollow
from kernelgate.tolerance.auto.operators import Kind
from kernelgate.tolerance.auto.rule import AutoRule, IllConditioned
from kernelgate.tolerance.auto.runs import Oracle, Run
from kernelgate.tolerance.comparison import Comparison, Ruling, compare, wrong_form
from kernelgate.tolerance.expected import NEEDED_ANSWERS, Expected
from kernelgate.tolerance.rates import Rates

_SMALL = 2**14  # elements


class Reference:
    def __init__(self, code: SpecCode, unsure: Mapping[str, Tensor] | None = None) -> None:
        """`unsure` has the elements that the picks of a random kernel leave open."""
        self.code, self.plan, self.draw, self.device = code, code.plan, code.draw, code.device
        plan, draw = self.plan, self.draw
        self.outputs = {name: self._for_this_data(output) for name, output in plan.outputs.items() if output}
        self.derived = {name: self._for_this_data(output) for name, output in plan.derived.items()}
        self.forms = output_forms(plan, draw)
        self.expected: dict[str, Expected] = {}
        self.masks: dict[str, Tensor] = {}
        self.targets: dict[str, Tensor] = {}  # what each derived output is compared with
        self.figures: dict[str, dict[str, float]] = {}
        self.auto_rules: dict[str, AutoRule] = {}
        self._stand_in_rules: dict[str, AutoRule | None] = {}
        self._unsure = unsure or {}
        self.rates = self._rates() if plan.is_random else {}
        self._last_picked: tuple[dict[str, Tensor], Reference] | None = None

        with_auto = {name: self.forms[name][1] for name, output in self.outputs.items() if "auto" in output.tolerance}
        # Beside `auto`, other rules go by the float64 answer too, unless they need the one that the oracle wrote.
        in_float64 = {name for name in with_auto if not self.outputs[name].tolerance.keys() & NEEDED_ANSWERS}
        answers = code.answers() if self.outputs.keys() - in_float64 else {}
        oracle = Oracle(code.followed_answers, with_auto)
        exact = self._follow(oracle) if with_auto else None
        self._has_products = bool(exact and exact.trace.operands)
        for name, output in self.outputs.items():
            shape, dtype = self.forms[name]
            answer = exact.values[name] if exact and name in in_float64 else answers[name]
            self.expected[name] = Expected.of(
                name, answer, shape, dtype, output.tolerance, self._comparison_device(shape)
            )
        has_sums = bool(exact and exact.trace.kinds & {Kind.SUM, Kind.PRODUCT})
        self._non_finite = NonFinite(code, self.expected, has_sums) if plan.has_data_that_is_not_finite else None
        self._ignored: dict[str, Tensor] = {}  # of the masks, the parts that the spec asks for
        for name, output in self.outputs.items():
            self._add_mask(name, output, self.expected[name])
        if exact:
            self.auto_rules |= dict.fromkeys(with_auto, self._auto_rule(oracle, exact, self.outputs))
        # Ignored parts of in-place tensors that the oracle left alone, as a kernel may leave the poison there.
        self.untouched = {
            name: region & ~bits_differ(self._answers[name].to(region.device), draw.inputs[name])
            for name, region in draw.input_masks.items()
            if name in self.outputs
        }
        self._check_unjudged()
        if plan.derived:
            self._prepare_derived()

    def judge(
        self, outputs: Mapping[str, Tensor], known: Mapping[str, Comparison] | None = None
    ) -> dict[str, Comparison]:
        """`known` has the results of outputs that have been judged before."""
        if self.rates and not any(wrong_form(name, outputs[name], *self.forms[name]) for name in self.rates):
            return self._for_the_picks_in(outputs).judge(outputs)
        results = dict(known or {})
        names = [name for name in self.outputs if name not in results]
        given = outputs = dict(outputs) | {name: outputs[name].to(self.expected[name].device) for name in names}
        if self.plan.has_unusual_data:
            outputs = {name: self._without_excused_nan(name, got) for name, got in outputs.items()}
        for name in names:
            results[name] = self._compare(outputs[name], self.expected[name], self.outputs[name])
            if self._non_finite and not results[name].problem:
                problem = self._non_finite.problem(name, given[name], self._ignored.get(name))
                if problem:
                    is_float = not is_integer(given[name].dtype)
                    results[name] = replace(results[name], problem=problem, margin=math.inf, only_drops_nan=is_float)
        unjudged = Comparison(None, 0.0, judged=Judged(0, "the oracle's own outputs miss the tolerance"))
        results |= dict.fromkeys(self.plan.derived.keys() - self.derived.keys(), unjudged)
        for name, output in self.derived.items():
            assert output.source
            try:
                value = self.code.call(output.source, outputs, on_kernel_outputs=True)
            except KernelRaised as error:
                results[name] = Comparison(f"{name}: on the kernel's outputs, {error}", math.inf)
            else:
                results[name] = self._compare_derived(name, value)
        return results

    def check(self) -> None:
        """Raise what a comparison would, for a run that makes none."""
        for name, expected in self.expected.items():
            expected.check(self.masks.get(name))
        if self.auto_rules:
            self.judge(self._answers)

    def may_be_nan(self, name: str) -> Tensor:
        """The elements for which a right kernel may give NaN, though the oracle does not."""
        shape, dtype = self.forms.get(name) or (tuple(self.targets[name].shape), self.targets[name].dtype)
        if not self.plan.has_unusual_data or is_integer(dtype):
            return torch.zeros(shape, dtype=torch.bool)
        return ~self._without_excused_nan(name, torch.full(shape, math.nan, dtype=dtype)).isnan()

    def must_be_nan(self, name: str) -> Tensor | None:
        """The elements that a NaN in the input must reach, if there is one."""
        reached = self._non_finite.reached.get(name) if self._non_finite else None
        return (
            reached & ~self._ignored[name].to(reached.device)
            if reached is not None and name in self._ignored
            else reached
        )

    def forget_values(self) -> None:
        """Free the answer's memory. Nothing can be judged after this."""
        self.expected = {name: replace(expected, terms=(), error=None) for name, expected in self.expected.items()}
        self.auto_rules, self._stand_in_rules, self._non_finite = {}, {}, None

    def _rates(self) -> dict[str, Rates]:
        """Of the random float outputs, which are left with their other rules."""
        names = [name for name, output in self.outputs.items() if "distribution" in output.tolerance]
        names = [name for name in names if not is_integer(self.forms[name][1])]
        for name in names:
            output = self.plan.outputs[name] or self.outputs[name]  # as it is before unusual data thins its rules
            rules = {rule: limit for rule, limit in output.tolerance.items() if rule != "distribution"}
            self.outputs[name] = self._for_this_data(replace(output, tolerance=rules or {"auto": {}}))
        return picks.rates_of(names, self.code, self.forms)

    def _for_the_picks_in(self, outputs: Mapping[str, Tensor]) -> "Reference":
        drawn = {name: outputs[name] for name in self.rates}
        if not self._last_picked or any(differ(got, self._last_picked[0][name]) for name, got in drawn.items()):
            self._last_picked = drawn, Reference(*picks.read(drawn, self.rates, self.code))
        return self._last_picked[1]

    def _without_excused_nan(self, name: str, got: Tensor) -> Tensor:
        """The oracle's value takes the place of each NaN that a right kernel may give on unusual data."""
        if name not in self.outputs or is_integer(got.dtype) or wrong_form(name, got, *self.forms[name]):
            return got
        excused = got.isnan()
        if name in self.masks:
            excused &= ~self.masks[name].to(got.device)
        if not excused.any():
            return got
        if not self._is_gradient_with_spreading_nan(name):
            is_free = unusual_data.allows_any_method(self.outputs[name].tolerance)
            in_its_row = self._non_finite.may_be_nan(name) if self._non_finite and is_free else None
            allowed = [
                each.to(got.device) for each in (in_its_row, self._nan_from_infinite_sums.get(name)) if each is not None
            ]
            excused &= functools.reduce(torch.logical_or, allowed, torch.zeros_like(excused))
        return torch.where(excused, self._answers[name].to(got.device), got)

    def _is_gradient_with_spreading_nan(self, name: str) -> bool:
        """How far a NaN spreads through a backward pass's products depends on which zeros a kernel multiplies by."""
        names = list(map(gradient_of, self.plan.differentiated)) if self._has_products else []
        return name in names and any(self.expected[other].terms[0][0].isnan().any() for other in names)

    @functools.cached_property
    def _nan_from_infinite_sums(self) -> dict[str, Tensor]:
        """Where each output is NaN if every infinite sum is. Empty if the oracle cannot be followed."""
        names = [name for name, output in self.outputs.items() if unusual_data.allows_any_method(output.tolerance)]
        dtypes = {name: self.forms[name][1] for name in names}
        try:
            values = self._follow(Oracle(self.code.followed_answers, dtypes, compensates=True)).values if dtypes else {}
        except CannotFollow:
            return {}
        return {name: torch.as_tensor(value).isnan() for name, value in values.items()}

    def _for_this_data(self, output: TensorPlan) -> TensorPlan:
        if not self.plan.has_unusual_data:
            return output
        return replace(output, tolerance=unusual_data.rules_that_hold(output.tolerance))

    def _compare(self, got: Tensor, expected: Expected, output: TensorPlan) -> Comparison:
        name, tolerance, ignored = expected.name, output.tolerance, self.masks.get(expected.name)
        try:
            result = compare(got, expected, tolerance, ignored, self._auto(self.auto_rules.get(name), name))
            may_yield = self.plan.has_unusual_data and not output.against and result.judged
            if result.problem and may_yield and unusual_data.yields_to_auto(tolerance, expected.dtype):
                auto = self._auto_in_place_of_limits(name, output)
                result = unusual_data.by_limit_or_auto(result, got, expected, tolerance, ignored, auto)
        except IllConditioned:
            if self._must_be_well_conditioned(name):
                raise
            others = {rule: limit for rule, limit in tolerance.items() if rule != "auto"} if "auto" in tolerance else {}
            result = compare(got, expected, others, ignored)
            return result if others else replace(result, judged=Judged(0, ILL_CONDITIONED))
        if ignored is not None and output.ignore is None and not output.against and result.judged:
            is_all = bool(result.judged.why_none) and bool(ignored.all())
            why = (
                "its picks cannot be told from the output"
                if name in self._unsure
                else "the oracle gives only NaN or Inf"
            )
            return replace(result, judged=Judged(0, why)) if is_all else result
        return result

    def _must_be_well_conditioned(self, name: str) -> bool:
        """A gradient may rightly be all zeros, as a query's is when there is one key."""
        is_gradient = name in map(gradient_of, self.plan.differentiated)
        return not (self.plan.is_unlisted or self.plan.has_unusual_data or is_gradient)

    def _auto_in_place_of_limits(self, name: str, output: TensorPlan) -> Callable[[Tensor], Ruling] | None:
        """None if `auto` cannot follow the oracle."""
        if name not in self._stand_in_rules:
            dtypes = [value.dtype for value in self.draw.inputs.values() if isinstance(value, Tensor)]
            output = replace(output, tolerance={"auto": unusual_data.keys_for_auto(output.tolerance, dtypes)})
            if output.source:
                oracle = derived.oracle_of(name, self.targets[name].dtype, self.code, self.forms)
            else:
                oracle = Oracle(self.code.followed_answers, {name: self.forms[name][1]})
            try:
                self._stand_in_rules[name] = self._auto_rule(oracle, self._follow(oracle), {name: output})
            except CannotFollow:
                self._stand_in_rules[name] = None
        return self._auto(self._stand_in_rules[name], name)

    def _auto(self, rule: AutoRule | None, name: str) -> Callable[[Tensor], Ruling] | None:
        is_strict = self._must_be_well_conditioned(name)
        return functools.partial(rule.judge, name, is_strict=is_strict) if rule else None

    def _follow(self, oracle: Oracle) -> Run:
        try:
            return oracle.run()
        except CannotFollow:
            raise
        except OracleError as error:
            self.code.answers()  # raises, if the oracle is broken in any case
            raise CannotFollow(f"in float64, {error}") from None

    def _auto_rule(self, oracle: Oracle, exact: Run, outputs: Mapping[str, TensorPlan]) -> AutoRule:
        keys = {name: outputs[name].tolerance["auto"] for name in oracle.dtypes}
        places = {name: (self._comparison_device(np.shape(exact.values[name])), self.masks.get(name)) for name in keys}
        return AutoRule(oracle, exact, keys, places, self.draw.inputs)

    def _comparison_device(self, shape: Sequence[int]) -> torch.device:
        """Small outputs are compared on the CPU, which is quicker than launching and waiting for each step."""
        return self.device.oracle_device if math.prod(shape) > _SMALL else torch.device("cpu")

    def _add_mask(self, name: str, output: TensorPlan, expected: Expected) -> None:
        device = self.device.torch
        if output.ignore is not None:
            self.masks[name] = mask(name, output, expected.shape, lambda f: self.code.call(f, self._answers), device)
        elif output.against in self.draw.input_masks:
            self.masks[name] = self.draw.input_masks[output.against]
        if name in self._unsure:
            self.masks[name] = self._unsure[name].to(device) | self.masks.get(name, False)
        if name in self.masks:
            self._ignored[name] = self.masks[name]
        is_a_claim = output.source and expected.dtype == torch.bool  # such as that the indices are distinct
        if (
            self._non_finite
            and not is_a_claim
            and (rows := self._non_finite.without_an_answer(expected.shape)) is not None
        ):
            self.masks[name] = self.masks.get(name, rows) | rows
        if self.plan.has_unusual_data and (unjudged := unusual_data.not_finite(expected)).any():
            unjudged = unjudged.to(device)
            self.masks[name] = self.masks.get(name, unjudged) | unjudged

    @functools.cached_property
    def _answers(self) -> dict[str, Tensor]:
        return {name: expected.first() for name, expected in self.expected.items()}

    def _check_unjudged(self) -> None:
        for name, output in self.outputs.items():
            if not output.tolerance:
                sources = [functions.imported(d.source) for d in self.plan.derived.values() if d.source]
                if sources and not any({name, root_of(name)} & {*source.names} for source in sources):
                    raise SpecError(output.place, f"{name} has the tolerance `none`, but no derived output uses it")

    def _prepare_derived(self) -> None:
        for name, output in list(self.derived.items()):
            assert output.source
            own = derived.as_tensor(self.code.call(output.source, self._answers))
            target = derived.as_tensor(self.draw.inputs[output.against]) if output.against else own
            if not isinstance(own, Tensor) or not isinstance(target, Tensor):
                raise OracleError(f"{name}: {output.source} and what it is compared with must be tensors")
            check_declared(name, output, own, name_of(derived.common_dtype(own.dtype, target.dtype)))
            self.targets[name] = target
            self._add_mask(name, output, self._expected_of_derived(name, derived.common_dtype(own.dtype, target.dtype)))
            if "auto" in output.tolerance:
                oracle = derived.oracle_of(name, self.targets[name].dtype, self.code, self.forms)
                self.auto_rules[name] = self._auto_rule(oracle, self._follow(oracle), self.derived)
            if output.against:
                result = self._compare_derived(name, own)
                if result.problem and (self.plan.is_unlisted or self.plan.has_unusual_data):
                    del self.derived[name]  # a round trip of one element, or of tiny ones, may rightly be poor
                elif result.problem:
                    raise OracleError(
                        f"the oracle's own outputs miss the tolerance, so no kernel can be held to it: {result.problem}"
                    )
                self.figures[name] = {f"oracle_{key}": value for key, value in result.figures.items()}

    def _expected_of_derived(self, name: str, dtype: torch.dtype) -> Expected:
        target, tolerance = derived.by_value(self.targets[name], dtype), self.derived[name].tolerance
        return Expected.of(name, target, tuple(target.shape), dtype, tolerance, self._comparison_device(target.shape))

    def _compare_derived(self, name: str, value: Any) -> Comparison:
        if not isinstance(value := derived.as_tensor(value), Tensor):
            return Comparison(f"{name}: the kernel's outputs give {type(value).__name__}, not a tensor", math.inf)
        dtype = derived.common_dtype(value.dtype, self.targets[name].dtype)
        expected = self._expected_of_derived(name, dtype)
        return self._compare(derived.by_value(value, dtype), expected, self.derived[name])
