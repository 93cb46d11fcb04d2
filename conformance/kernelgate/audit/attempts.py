"""Try faults on one case: would its rules stop each?"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernelgate.audit.faults import NEIGHBOURS, ZEROS, Answer, Fault, InnerFault
from kernelgate.engine import oracle_answer
from kernelgate.model.errors import OracleError
from kernelgate.spec.plans import Plan, Tolerance
from kernelgate.tensors.rounding import is_integer, round_once
from kernelgate.tolerance.auto.rule import AutoRule
from kernelgate.tolerance.auto.runs import Oracle
from kernelgate.tolerance.comparison import compare, problems

_CLOSE = ("atol", "rtol")  # an element may meet these or `ulp`, so `ulp` beside them only loosens a tolerance
_NORMS = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 1e-3}  # several times what rounding costs


class Attempt(NamedTuple):
    """What became of a fault that changed something."""

    stopped: bool
    remedy: str = ""
    # This costs many runs of the oracle, so it is asked only of a survivor.
    auto_stops_it: Callable[[], bool] = lambda: False


class Subject:
    """A case's inputs and the oracle's answer."""

    def __init__(self, plan: Plan, seed: int) -> None:
        self.plan, self.reference = plan, oracle_answer(plan, seed)
        self.right = {name: expected.first() for name, expected in self.reference.expected.items()}

    def attempt(self, name: str, fault: Fault | InnerFault) -> Attempt | None:
        """None if the fault changes nothing that the spec has a view on."""
        right, mask = self.right[name], self.reference.masks.get(name)
        if not right.numel():
            return None
        if isinstance(fault, InnerFault):
            return self._attempt_inside(name, fault)
        wrong = _from_real(fault.apply(self._answer(name)), right)
        if mask is not None and mask.all():  # right in some cases, and a hole if it is so in all
            return Attempt(False, "a smaller `ignore`") if fault is ZEROS else None
        if not self._breaks(name, wrong, {"one_of": 1}):
            return None
        results = self.reference.judge(self.right | {name: wrong})
        if problems(results):
            return Attempt(True)
        if not (tolerance := self.reference.outputs[name].tolerance) and fault is NEIGHBOURS:
            own = self.reference.judge(self.right)
            if all(results[derived] == own[derived] for derived in self.plan.derived):
                return None  # the spec takes any order, as of the indices of a top k
        rule = next(rule for rule in _remedies(fault, right.dtype) if self._breaks(name, wrong, rule))
        [(key, limit)] = rule.items()
        remedy = "`exact`" if key == "exact" else f"`{key}: {limit}`"
        if others := [f"`{other}`" for other in _CLOSE if other in tolerance and key == "ulp"]:
            remedy += f" in place of {' and '.join(others)}"
        return Attempt(False, remedy, partial(self._auto_stops, name, wrong))

    def can_have(self, name: str, fault: InnerFault) -> bool:
        """Whether the oracle has a step of the kind that the fault spoils, and no key of `auto` speaks for it."""
        tolerance = self.reference.outputs[name].tolerance
        if not tolerance or "distribution" in tolerance or ("auto" in tolerance and fault.may_be_declared):
            return False
        return bool(self._auto and fault.applies(self._auto.exact.trace))

    def _attempt_inside(self, name: str, fault: InnerFault) -> Attempt | None:
        """It survives only where it does more harm than a careful kernel's own rounding."""
        tolerance, dtype = self.reference.outputs[name].tolerance, self.right[name].dtype
        if not self.can_have(name, fault):
            return None
        assert self._auto
        try:
            values = self._auto.oracle.run(fault.noise(dtype)).values[name]
        except OracleError:  # its own assertions may notice
            return None
        if np.shape(values) != self.right[name].shape:
            return None
        wrong = round_once(torch.as_tensor(values), dtype)
        if problems(self.reference.judge(self.right | {name: wrong})):
            return Attempt(True)
        if not self._auto_stops(name, wrong):
            return None
        return Attempt(False, "`auto` with its default precision" if "auto" in tolerance else "`auto`")

    @cached_property
    def _auto(self) -> AutoRule | None:
        """The rule with its defaults, for every output. None if it cannot follow the oracle."""
        outputs = {name: right for name, right in self.right.items() if not self.reference.expected[name].chances}
        oracle = Oracle(self.reference.code.followed_answers, {name: right.dtype for name, right in outputs.items()})
        places = {name: (right.device, self.reference.masks.get(name)) for name, right in outputs.items()}
        try:
            return AutoRule(oracle, oracle.run(), {name: {} for name in outputs}, places)
        except OracleError:
            return None

    def _auto_stops(self, name: str, wrong: Tensor) -> bool:
        with suppress(OracleError):
            return bool(self._auto and name in self._auto.keys and self._auto.judge(name, wrong).lines)
        return False

    def _breaks(self, name: str, wrong: Tensor, rule: Tolerance) -> bool:
        expected = self.reference.expected[name]
        if expected.error is not None or expected.chances:  # a bound can be too wide, too
            expected = replace(expected, terms=((self.right[name],),), error=None, chances=None)
        return bool(compare(wrong, expected, rule, self.reference.masks.get(name)).problem)

    def _answer(self, name: str) -> Answer:
        right, mask = self.right[name], self.reference.masks.get(name)
        term = self.reference.expected[name].terms[0]
        unrounded = term[0] if len(term) == 1 else term[0].float() * term[1].float() + term[2].float()
        judged = right.numel() // 2
        if mask is not None and len(places := (~mask).reshape(-1).nonzero()):
            judged = int(places[len(places) // 2])
        before = self.reference.draw.inputs.get(name)
        return Answer(
            _as_real(right),
            _as_real(right if right.is_complex() else unrounded),
            judged * (1 + right.is_complex()),
            None if before is None else _as_real(before),
        )


def _remedies(fault: Fault, dtype: torch.dtype) -> Iterator[Tolerance]:
    """From mild to strict. The last stops any change."""
    if fault.remedy:
        yield fault.remedy
    if not is_integer(dtype):
        yield {"relative_l2": _NORMS.get(dtype, 0.01)}
    yield {"lsb": 1} if is_integer(dtype) else {"ulp": 2}
    yield {"exact": 1}


def _as_real(tensor: Tensor) -> Tensor:
    tensor = torch.atleast_1d(tensor)
    return torch.view_as_real(tensor.contiguous()).flatten(-2) if tensor.is_complex() else tensor


def _from_real(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.contiguous().view(like.dtype).view(like.shape)
