"""Expand a spec into cases."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kernelgate.errors import SpecError
from kernelgate.spec.expressions import Expression
from kernelgate.spec.loading import Spec
from kernelgate.spec.planning import Planner, Scope
from kernelgate.spec.plans import Plan
from kernelgate.spec.tensors import is_true
from kernelgate.spec.validation import validate

MAX_CASES = 2_000_000  # of one spec, before `where`
_SAMPLE = 64  # cases of a grid that loading plans, beyond those needed to reach every expression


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
        try:
            return _planner(self.spec, self.implementation, self.grid).plan(self.id, self.axes)
        except SpecError as error:
            raise self._named(error) from None

    def meets(self, *conditions: Expression | None) -> bool:
        if not any(conditions):
            return True
        try:
            scope = Scope(self.axes, self.spec.variants[self.implementation].params)
            return all(is_true(condition, scope) for condition in conditions)
        except SpecError as error:
            raise self._named(error) from None

    def _named(self, error: SpecError) -> SpecError:
        return SpecError(error.place, f"{error.cause} (in case {self.id})")


_planner = functools.lru_cache(64)(Planner)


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
