"""Cases near a given one, which some checks call beside it. growth.py chooses the larger one."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kernelgate.cases import domain as domains
from kernelgate.cases.expansion import Case
from kernelgate.model.errors import SpecError
from kernelgate.spec.axes import Axes
from kernelgate.spec.plans import Neighbours, Plan
from kernelgate.spec.variations import varied

_SLICE_LENGTHS = (1, 7, 33, 129)  # either side of the sizes at which kernels tend to switch
_SEARCH = 130  # lengths, among which one that the spec allows is looked for


def with_neighbours(case: Case, plan: Plan, larger: Plan | None = None) -> Plan:
    """`plan` is the case's. Raises SpecError if `batch_invariant` cannot apply to it."""
    if plan.must_refuse or not (larger or plan.batch_axis or plan.is_stateful):
        return plan
    slices = _slices(case, plan, plan.batch_axis) if plan.batch_axis else None
    return replace(
        plan, neighbours=Neighbours(larger, slices, _other_lengths(case, plan) if plan.is_stateful else None)
    )


def plan_at(case: Case, changes: Axes, within_grid: bool = True) -> Plan | None:
    """The case with other values, unless a `where` or the domain rules them out. It draws from the case's seeds."""
    spec, other = case.spec, replace(case, axes=case.axes | changes)
    try:
        of_grid = spec.grid(case.grid).where if within_grid else None
        if not other.meets(of_grid, case.kernel.where):
            return None
        if spec.domain:
            domain = domains.declared(spec, case.implementation)
            if any(axis.name in changes and axis.value_in(other.axes) not in axis for axis in domain.ranges):
                return None
            if domain.plan_if_sound(case.axes) and not domain.plan_if_sound(other.axes):
                return None
        plan = other.plan()
    except SpecError:
        return None
    return None if plan.must_refuse else replace(plan, data_key=case.plan().data_key)


def _slices(case: Case, plan: Plan, axis: str) -> tuple[Plan, ...]:
    """A grid's `where` only chooses cases, and does not limit the promise."""
    if type(whole := plan.values.get(axis)) is not int:
        place = case.kernel.place("batch_invariant")
        raise SpecError(place, f"`batch_invariant` needs an axis of whole numbers, but '{axis}' is {whole!r}")
    # A broadcast input's values are cut as they are. In a shorter slice, another dimension might be the one repeated.
    found, dense = {}, {name: "dense" for name, kind in varied(case.axes).items() if kind == "broadcast"}
    for wanted in sorted({*_SLICE_LENGTHS, whole // 2, whole - 1}):
        least = max(wanted, 1)
        for length in [*range(least, least + _SEARCH), *(1 << bits for bits in range(least.bit_length(), 40))]:
            if length < whole and (shorter := plan_at(case, dense | {axis: length}, within_grid=False)):
                found[length] = shorter
                break
    return tuple(found.values())


def _other_lengths(case: Case, plan: Plan) -> Plan | None:
    """Lengths are a list on which some shape depends, if only by their number."""
    in_shapes = case.variant.shape_names
    lists = {name: value for name, value in case.axes.items() if name in in_shapes and _are_lengths(value)}
    for changes in _rearrangements(lists):
        other = plan_at(case, changes)
        if other and other.values != plan.values and _forms(other) == _forms(plan):
            return other
    return None


def _forms(plan: Plan) -> object:
    return {name: replace(tensor, fill=None, ignore=None) for name, tensor in plan.tensors.items()}


def _are_lengths(value: Any) -> bool:
    """A rising list that starts at 0 may be offsets, which are valid in no other order."""
    is_numbers = isinstance(value, list) and len(value) > 1 and all(type(item) is int for item in value)
    return is_numbers and (value[0] != 0 or value != sorted(value))


def _rearrangements(lists: dict[str, list[int]]) -> Iterator[Axes]:
    """Lists move together first, which keeps a rule between them, such as that no query is longer than its keys."""
    groups = [lists, *({name: items} for name, items in lists.items())]
    for group in groups:
        yield {name: [*items[1:], items[0]] for name, items in group.items()}
    # For lengths that are all the same. One grows only if their sum must stay, since it may be at a limit.
    for more, group in itertools.product((0, 1), groups):
        if all(items[0] > 1 for items in group.values()):
            yield {name: [items[0] - 1, items[1] + more, *items[2:]] for name, items in group.items()}
