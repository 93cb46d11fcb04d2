"""The cases that one case may shrink to: its sizes and offsets vary within a domain, and the rest stays."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelgate.cases import domain as domains
from kernelgate.cases.domain import Domain
from kernelgate.cases.expansion import Case, plans_of, spread
from kernelgate.search.shrink.search import Point
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Range, as_words, as_yaml, integers
from kernelgate.spec.loading import EXPLORED
from kernelgate.spec.plans import Plan


class Space:
    def __init__(self, case: Case, domain: Domain) -> None:
        self.case, self.domain = case, domain
        self.sizes = [size for size in _sizes(case) if (size.value_in(case.axes) or 0) > 0]
        self.start = tuple(size.value_in(case.axes) or 0 for size in self.sizes)
        self.steps = [self._step(size) for size in self.sizes]
        self.empty = _empty_tensors(case.plan())

    def _step(self, size: Range) -> int:
        """A number of which all the domain's values for this size are multiples."""
        for axis in self.domain.ranges:
            if (axis.name, axis.index) == (size.name, size.index):
                return math.gcd(axis.low, axis.step, size.high)
        rows = [row for axis in self.domain.lists if size.name in axis.names for row in axis.rows.values()]
        return math.gcd(*integers([value for row in rows for value in row.values()])) or 1

    def at(self, point: Point) -> Case:
        axes = self.case.axes
        for size, value in zip(self.sizes, point, strict=True):
            axes = size.moved(axes, value)
        return with_axes(self.case, axes)

    def allows(self, point: Point) -> bool:
        """No tensor becomes empty: what fails then is most often another fault, or no fault."""
        axes = self.at(point).axes
        if not self.domain.has(axes) or not (plan := self.domain.plan_if_sound(axes)):
            return False
        return _empty_tensors(plan) <= self.empty


def domain_around(case: Case, others: Sequence[Case]) -> Domain:
    """The spec's domain, as far as it holds this case. `others`, its implementation's cases, suggest the rest."""
    spec, implementation = case.spec, case.implementation
    around = Domain(spec, implementation, case.grid, (), (), math.inf)
    conditions = [spec.grid(case.grid).where, spec.implementations[implementation].where]
    axes = []
    if spec.domain:
        declared = domains.declared(spec, implementation)
        for axis in declared.axes:
            if isinstance(axis, Range):
                axis = replace(axis, high=max(axis.high, axis.value_in(case.axes) or 0))
            is_plain = set(axis.names) <= variations.plain(case.axes).keys()
            if is_plain and replace(around, axes=(axis,)).has(case.axes):
                axes.append(axis)
        # A large case breaks a limit on size, but still keeps the rest of `where`.
        parts = [part for condition in declared.conditions for part in condition.conjuncts()]
        conditions += [part for part in parts if around.with_conditions(part).plan_if_sound(case.axes)]
    known = {name for axis in axes for name in axis.names}
    sample = plans_of(spread(others))
    plans = [case.plan(), *(plan for plan in sample if not (plan.rejections or plan.clean_rejections))]
    axes += [_inferred(size, case, plans) for size in _sizes(case) if size.name not in known]
    return replace(around, axes=tuple(axes)).with_conditions(*conditions)


def _inferred(size: Range, case: Case, plans: Sequence[Plan]) -> Range:
    """Down to one step, or to 0 for an offset. One listed value shows no step."""
    ranges = domains.listed_ranges(case.spec, case.implementation, size.name, plans)
    listed = next((axis for axis in ranges if axis.index == size.index), size)
    values = {size.value_in(plan.values) for plan in plans} - {0, None}
    step = listed.step if len(values) > 1 else 1
    is_offset = size.name in case.variant.layout_names - case.variant.shape_names
    return replace(size, low=min(0 if is_offset else step, listed.low), step=step)


def _sizes(case: Case) -> Iterator[Range]:
    """Axes that layouts use. Where a function makes an input of no stated shape, also those that only code uses."""
    is_opaque = any(tensor and tensor.shape is None for tensor in case.plan().inputs.values())
    in_domain = {name for e in case.spec.domain.expressions() for name in e.names} if case.spec.domain else set()
    place = case.spec.grid(case.grid).place()
    for name, value in case.axes.items():
        if name in case.variant.layout_names or (is_opaque and name not in case.spec.used - in_domain):
            items = dict(enumerate(value, -len(value))) if isinstance(value, list) else {None: value}
            yield from (Range(name, item, item, 1, place, index) for index, item in items.items() if type(item) is int)


def is_listed(case: Case) -> bool:
    """Whether its grid is written by hand, so that its id and its data depend on that grid."""
    grid = case.spec.grid(case.grid)
    return not grid.generate and grid.explored is None


def with_axes(case: Case, axes: Axes) -> Case:
    """The case with other values. One that the engine chose gets an id that `--case` can run."""
    if not is_listed(case):
        return Case.of(case.spec, case.implementation, EXPLORED, axes)
    parts = []
    for axis in case.spec.grids[case.grid].axes:
        row = {name: axes[name] for name in axis.names}
        listed = (part for part, values in axis.rows.items() if repr(values) == repr(row))
        parts.append(next(listed, as_words(row).replace('"', "").replace(" ", "")))
    return replace(case, id=f"{case.spec.name}/{case.implementation}/{case.grid}/{','.join(parts)}", axes=axes)


def rows(case: Case) -> Iterator[str]:
    """The case as the `axes` of a grid."""
    listed = [axis.names for axis in case.spec.grids[case.grid].axes] if is_listed(case) else [tuple(case.axes)]
    for names in listed:
        values = [case.axes[name] for name in names]
        yield f"{', '.join(names)}:"
        yield f"  - {as_yaml(values if len(values) > 1 else values[0])}"


def _empty_tensors(plan: Plan) -> set[str]:
    return {name for name, shape in plan.shapes.items() if 0 in shape}
