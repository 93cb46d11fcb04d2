"""Simpler forms of a case, with the same shape. If a kernel refuses a case or lacks its feature, these are judged."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from kernelgate.cases import domain as domains
from kernelgate.cases.expansion import Case
from kernelgate.cases.planner import Scope
from kernelgate.cases.terrain import hindrances
from kernelgate.model.errors import SpecError
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Axis, joined

_MOST_CHOICES = 500  # that are looked at
_MOST_SETTINGS = 6  # that a kernel is offered


def dense(case: Case) -> Case | None:
    """None if it is dense already."""
    return changed(case, dict.fromkeys(variations.varied_layouts(case.axes), "dense"))


def without(case: Case, features: Collection[str]) -> Case | None:
    """With as few other values as will spare the kernel these features."""
    spec = case.variant
    behind = spec.names_behind(spec.features.get(name) for name in features)
    names = [name for name in case.axes if name in behind and name not in spec.ranged]
    others = filter(None, (changed(case, changes) for changes in _nearest_first(case, _rows(case, names))))
    return next((other for other in others if other.plan().features.keys().isdisjoint(features)), None)


def in_other_settings(case: Case) -> Iterator[Case]:
    """With other values of the domain's lists, which no `when` lets the kernel refuse, and with no feature."""
    if not case.spec.domain:
        return
    domain = domains.declared(case.spec, case.implementation, case.grid)
    rows = [list(axis.rows.values()) for axis in domain.lists if case.axes.keys() >= set(axis.names)]
    plain = (changes for changes in _nearest_first(case, rows) if not hindrances(domain, case.axes | changes))
    others = filter(None, (changed(case, changes) for changes in plain))
    most = 4 * case.plan().most_elements
    yield from itertools.islice((other for other in others if other.plan().most_elements <= most), _MOST_SETTINGS)


def has_any(case: Case, lacking: Collection[str]) -> bool:
    return bool(without(case, lacking) if lacking else dense(case) or next(in_other_settings(case), None))


def _rows(case: Case, names: list[str]) -> list[list[Axes]]:
    """For each name, the values that the spec gives it anywhere."""
    spec = case.spec
    sections = filter(None, [spec.domain, *spec.grids.values()])
    lists = [axis for section in sections for axis in section.axes if isinstance(axis, Axis)]
    rows = [row for axis in lists for row in axis.rows.values()]
    found = []
    for name in names:
        values: list[Any] = [case.axes[name], *_default(case, name), *(row[name] for row in rows if name in row)]
        found.append([{name: value} for value in {repr(value): value for value in values}.values()])
    return found


def _default(case: Case, name: str) -> list[Any]:
    """The value of the param that this axis overrides, if there is one."""
    params = case.variant.params
    try:
        return [params[name](Scope(case.axes, params))] if name in params else []
    except SpecError:
        return []


def _nearest_first(case: Case, rows: list[list[Axes]]) -> list[Axes]:
    """A row from each list, in every way."""
    own_first = [sorted(some, key=lambda row: not row.items() <= case.axes.items()) for some in rows]
    choices = itertools.islice(itertools.product(*own_first), _MOST_CHOICES)
    merged = map(joined, choices)
    return sorted(merged, key=lambda changes: sum(case.axes[name] != value for name, value in changes.items()))


def changed(case: Case, changes: Axes) -> Case | None:
    """It keeps the case's id. None if nothing changes, or if the spec does not ask the result of the kernel."""
    spec, other = case.spec, replace(case, axes=case.axes | changes)
    if other.axes == case.axes:
        return None
    try:
        if not other.meets(spec.grid(case.grid).where, case.kernel.where):
            return None
        if spec.domain and case.meets(spec.domain.where) and not other.meets(spec.domain.where):
            return None
        return None if other.plan().must_refuse else other
    except SpecError:
        return None
