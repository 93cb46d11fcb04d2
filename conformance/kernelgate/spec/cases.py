"""Expand a spec into cases, and a case into its plan."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kernelgate.errors import SpecError
from kernelgate.spec.expressions import Expression
from kernelgate.spec.loading import Spec
from kernelgate.spec.model import Implementation, Tensor
from kernelgate.spec.plans import Call, Function, Plan
from kernelgate.spec.tensors import holds, plan_tensor
from kernelgate.spec.validation import validate

MAX_CASES = 2_000_000  # of one spec, before `where`
_SAMPLE = 64  # cases of a grid that loading plans, beyond those needed to reach every expression


class _Scope(dict[str, Any]):
    """Axes, and params evaluated on first use, so that `where` can rule out a case that would break one."""

    def __init__(self, axes: Mapping[str, Any], params: Mapping[str, Expression]) -> None:
        super().__init__(axes)
        self.params = params
        self.pending: list[str] = []

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.params

    def __missing__(self, name: str) -> Any:
        expression = self.params[name]
        if name in self.pending:
            raise SpecError(expression.place, f"'{name}' depends on itself: {' -> '.join([*self.pending, name])}")
        self.pending.append(name)
        self[name] = expression(self)
        return self[self.pending.pop()]


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    id: str
    spec: Spec
    implementation: str
    grid: str
    axes: dict[str, Any]

    @property
    def large(self) -> bool:
        return self.spec.grids[self.grid].large

    @property
    def device(self) -> str:
        return self.spec.implementations[self.implementation].device

    def plan(self) -> Plan:
        with self._named_in_errors():
            return _plan(self)

    def meets(self, *conditions: Expression | None) -> bool:
        if not any(conditions):
            return True
        with self._named_in_errors():
            scope = _Scope(self.axes, self.spec.variants[self.implementation].params)
            return all(holds(condition, scope) for condition in conditions)

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            raise SpecError(error.place, f"{error.cause} (in case {self.id})") from None


def expand(spec: Spec) -> list[Case]:
    """Every case of a spec, large ones included. Raises SpecError for a mistake that shows without running."""
    validate(spec)
    cases: list[Case] = []
    count = 0
    for name, grid in spec.grids.items():
        count += len(spec.implementations) * math.prod(len(axis.rows) for axis in grid.axes)
        if count > MAX_CASES:
            raise SpecError(grid.place(), f"with '{name}' the spec has {count:,} cases; the limit is {MAX_CASES:,}")
    for name, implementation in spec.implementations.items():
        before = len(cases)
        for key, grid in spec.grids.items():
            kept = [case for case in _product(spec, name, key) if case.meets(grid.where)]
            if not kept:
                raise SpecError(grid.place("where"), f"the grid '{key}' has no cases: `where` keeps none")
            kept = [case for case in kept if case.meets(implementation.where)]
            for case in _sample(kept, spec.variants[name]):
                case.plan()
            cases += kept
        if len(cases) == before:
            raise SpecError(implementation.place("where"), f"'{name}' has no cases: `where` keeps none")
    return cases


def _product(spec: Spec, implementation: str, grid: str) -> Iterator[Case]:
    axes = spec.grids[grid].axes
    names = [name for axis in axes for name in axis.names]
    for rows in itertools.product(*(axis.rows.items() for axis in axes)):
        parts, values = zip(*rows, strict=True)
        identifier = f"{spec.name}/{implementation}/{grid}/{','.join(parts)}"
        yield Case(identifier, spec, implementation, grid, dict(zip(names, itertools.chain(*values), strict=True)))


def _sample(cases: list[Case], spec: Spec) -> list[Case]:
    """Cases spread over a grid, and for each tensor with a `when`, the first case that has it."""
    step = len(cases) // _SAMPLE | 1
    conditions = [tensor.when for tensor in (*spec.inputs.values(), *spec.outputs.values()) if tensor.when]
    first = (next((case for case in cases if case.meets(condition)), None) for condition in conditions)
    return [*cases[::step], *filter(None, first), *cases[-1:]]


def _call(implementation: Implementation) -> Call:
    return Call(implementation.call, implementation.requires, implementation.args, implementation.kwargs)


def _functions(*groups: Mapping[str, Any]) -> tuple[Function, ...]:
    tensors = [tensor for group in groups for tensor in group.values() if isinstance(tensor, Tensor)]
    return tuple(f for tensor in tensors for f in (tensor.source, tensor.ignore) if isinstance(f, Function))


def _plan(case: Case) -> Plan:
    spec = case.spec.variants[case.implementation]
    implementation, grid = spec.implementations[case.implementation], spec.grids[case.grid]
    scope = _Scope(case.axes, spec.params)
    values = {name: scope[name] for name in (*case.axes, *spec.params)}

    inputs = {name: plan_tensor(tensor, scope) for name, tensor in spec.inputs.items()}
    outputs, derived = {}, {}
    for name, output in spec.outputs.items():
        tensor = plan_tensor(output, scope) if inputs.get(name, True) else None
        if output.scratch:
            inputs[name] = tensor
        elif not output.source:
            outputs[name] = tensor
        elif tensor:
            derived[name] = tensor
            if tensor.against and not inputs[tensor.against]:
                raise SpecError(output.place("against"), f"the input '{tensor.against}' is absent")
    if not derived and not any(tensor and tensor.tolerance for tensor in outputs.values()):
        raise SpecError(next(iter(spec.outputs.values())).place(), "no output is judged")

    declared = {name: expression.place for name, expression in spec.params.items()} | grid.names
    declared |= {name: tensor.place() for name, tensor in spec.inputs.items()}
    exempt = case.spec.used | spec.inherited
    others = [other for other in (*spec.implementations.values(), *spec.replaced) if other is not implementation]
    rejections = [rule for rule in (grid.may_reject, implementation.may_reject) if rule]
    assert spec.oracle
    return Plan(
        id=case.id,
        data_key=repr((case.grid, sorted(case.axes.items()))),
        large=grid.large,
        values=values,
        inputs=inputs,
        outputs=outputs,
        derived=derived,
        prepared=frozenset(name for name, t in implementation.inputs.items() if isinstance(t, Tensor) and t.source),
        positions=spec.positions,
        oracle=spec.oracle,
        call=_call(implementation),
        device=implementation.device,
        emulate=holds(implementation.emulate, scope, default=False),
        min_capability=implementation.min_capability,
        deterministic=implementation.deterministic,
        skip_checks=implementation.skip_checks,
        rejections=tuple(rule.match for rule in rejections if holds(rule.when, scope)),
        unclaimed={name: place for name, place in declared.items() if name not in exempt and name[0] != "_"},
        functions=_functions(spec.inputs, spec.outputs),
        other_calls=tuple(map(_call, others)),
        other_functions=_functions(case.spec.inputs, *(other.inputs for other in others)),
    )
