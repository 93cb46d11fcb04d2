"""The cases that a kernel should handle. Generating, exploring and shrinking all choose from a `Domain`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kernelgate.cases.planner import Scope, planner_for
from kernelgate.cases.tensors import is_true
from kernelgate.model.errors import SpecError
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Axis, Range, spelt
from kernelgate.spec.expressions import Expression
from kernelgate.spec.loading import EXPLORED, Spec
from kernelgate.spec.plans import Plan

# Elements of one tensor, in a case that the engine chooses. Generated ids depend on these.
MOST, MOST_IF_LARGE = 2**26, 2**33
_GROWTH = 2  # over the largest listed tensor, where there is no declared domain


@dataclass(frozen=True, eq=False)
class Domain:
    """For one implementation."""

    spec: Spec
    implementation: str
    grid: str  # whose cases these become
    axes: tuple[Axis | Range, ...]  # where a name is in a list and a range, the range replaces the list's numbers
    conditions: tuple[Expression, ...]
    most: float = MOST
    layouts: tuple[str, ...] = variations.LAYOUTS
    values: tuple[str, ...] = variations.VALUES
    lacking: frozenset[str] = frozenset()  # features

    @cached_property
    def params(self) -> dict[str, Expression]:
        return self.spec.variants[self.implementation].params

    @cached_property
    def ranges(self) -> list[Range]:
        return [axis for axis in self.axes if isinstance(axis, Range)]

    @cached_property
    def ranged(self) -> set[str]:
        return {axis.name for axis in self.ranges}

    @cached_property
    def lists(self) -> list[Axis]:
        return [axis for axis in self.axes if isinstance(axis, Axis)]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for axis in self.axes for name in axis.names))

    @cached_property
    def hindrances(self) -> list[Expression]:
        """The conditions under which a kernel may leave a case unjudged: each feature's, and each refusal's terms."""
        spec = self.spec
        sections = [spec.domain, spec.grid(self.grid), spec.implementations[self.implementation]]
        whens = [each.may_reject.when for each in sections if each and each.may_reject and each.may_reject.when]
        return [*spec.features.values(), *(term for when in whens for term in when.disjuncts())]

    def plan(self, axes: Axes) -> Plan | None:
        """None if a condition or the limit on size rules these values out. Raises SpecError if they break the spec."""
        try:
            scope = Scope(axes, self.params)
            if not all(is_true(condition, scope) for condition in self.conditions):
                return None
            plan = planner_for(self.spec, self.implementation, self.grid, tuple(axes)).plan("", axes)
        except SpecError as error:
            raise SpecError(error.place, f"{error.cause} (in the domain, at {spelt(axes)})") from None
        return plan if plan.most_elements <= self.most and self.lacking.isdisjoint(plan.features) else None

    def plan_if_sound(self, axes: Axes) -> Plan | None:
        try:
            return self.plan(axes)
        except SpecError:
            return None

    def has(self, axes: Axes) -> bool:
        """Whether each value is one of its axis's. `plan` tests the rest."""

        def is_listed(axis: Axis) -> bool:
            rows = (row.items() for row in axis.rows.values())
            return any(all(name in self.ranged or _value(axes, name) == value for name, value in row) for row in rows)

        is_in_ranges = all((value := axis.value_in(axes)) is None or value in axis for axis in self.ranges)
        return is_in_ranges and all(map(is_listed, self.lists))

    def with_conditions(self, *conditions: Expression | None) -> "Domain":
        return replace(self, conditions=(*self.conditions, *filter(None, conditions)))


def _value(axes: Axes, name: str) -> Any:
    return axes.get(name, variations.default_of(name) if variations.is_variation(name) else None)


def declared(spec: Spec, implementation: str, grid: str = EXPLORED) -> Domain:
    """The spec's `domain`. The axes of a generated grid replace those of the same names."""
    keys, section = spec.domain, spec.grid(grid)
    assert keys
    own = section.axes if section.generate else ()
    replaced = {name for axis in own for name in axis.names}
    kept = [axis for axis in keys.axes if not replaced.issuperset(axis.names)]
    for axis in kept:
        if replaced.intersection(axis.names):
            raise SpecError(section.place("axes"), f"the domain varies {', '.join(axis.names)} together: replace all")
    domain = Domain(spec, implementation, grid, (*kept, *own), (), MOST, keys.layouts, keys.values)
    return replace(domain.with_conditions(keys.where, section.where), most=MOST_IF_LARGE if section.large else MOST)


def inferred(spec: Spec, implementation: str, plans: Sequence[Plan]) -> list[Domain]:
    """One for each small grid, since only the values that a grid lists together are known to go together.

    Whole numbers run over all that the `plans`, those of listed cases, have for them.
    """
    most = _GROWTH * max(plan.most_elements for plan in plans)
    domains = []
    for grid in spec.grids.values():
        if not grid.large and not (grid.must_reject and not grid.must_reject.when):
            ranges = [axis for name in grid.names for axis in listed_ranges(spec, implementation, name, plans)]
            domain = Domain(spec, implementation, EXPLORED, (*grid.axes, *ranges), (), most)
            domains.append(domain.with_conditions(grid.where))
    return domains


def listed_ranges(spec: Spec, implementation: str, name: str, plans: Iterable[Plan]) -> Iterator[Range]:
    """From the least listed value to the greatest, in steps of their greatest common divisor.

    A list of sizes, such as a shape, gives a range for each item.
    """
    values = [plan.values.get(name) for plan in plans]
    columns: dict[int | None, list[Any]] = {None: values}
    if name in spec.variants[implementation].layout_names:
        for items in (value for value in values if isinstance(value, list)):
            for position, item in enumerate(items, -len(items)):
                columns.setdefault(position, []).append(item)
    for index, column in columns.items():
        if numbers := {item for item in column if type(item) is int}:
            place = spec.axes.get(name) or spec.implementations[implementation].place()
            yield Range(name, min(numbers), max(numbers), math.gcd(*numbers) or 1, place, index)
