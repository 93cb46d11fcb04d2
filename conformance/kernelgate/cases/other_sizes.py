"""A case at other sizes, from which it may inherit a tuner's config.

Only a kernel that prunes its configs needs these, so a plan carries the means to find them, and the worker does.
"""

import functools
import pickle
from collections.abc import Callable, Iterator

from kernelgate.cases import domain as domains
from kernelgate.cases.expansion import Case, expand, plans_of, spread
from kernelgate.spec.axes import Axes
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Plan
from kernelgate.spec.variations import plain, varied

_MOST_BYTES = 1 << 26
_MOST_LISTED = 16

_pickled = functools.lru_cache(8)(pickle.dumps)
_unpickled = functools.lru_cache(8)(pickle.loads)


def finder(case: Case) -> Callable[[], list[Plan]]:
    return functools.partial(_find, _pickled(case.spec), case.implementation, case.grid, case.axes)


def _find(pickled: bytes, implementation: str, grid: str, axes: Axes) -> list[Plan]:
    case = Case.of(_unpickled(pickled), implementation, grid, axes)
    dense = Case.of(case.spec, implementation, grid, plain(axes))
    others = _at_the_ends(dense) if case.spec.domain else _listed(dense)
    return [*plans_of([dense] if varied(axes) else []), *others]


def _at_the_ends(case: Case) -> Iterator[Plan]:
    """Along each range: its least size, its greatest, and its greatest power of two, which any block size divides."""
    domain = domains.declared(case.spec, case.implementation)
    for axis in domain.ranges:
        powers = [axis.at_least(1 << bits) for bits in range(axis.high.bit_length())]
        found: dict[int, Plan] = {}
        for sizes in (powers, [axis.at_least(axis.high), *reversed(powers)], reversed(powers)):
            plans = ((size, domain.plan_if_sound(axis.moved(case.axes, size))) for size in sizes)
            found |= next(({size: plan} for size, plan in plans if plan and _is_usable(plan)), {})
        yield from (plan for size, plan in found.items() if size != axis.value_in(case.axes))


def _listed(case: Case) -> list[Plan]:
    """With no domain, the listed cases that differ in the fewest axes, from the smallest to the largest."""
    own = case.plan()
    others = [plan for plan in _plans(case.spec, case.implementation) if plan.dtypes == own.dtypes]
    others = [plan for plan in others if plan.values != own.values]

    def distance(plan: Plan) -> int:
        return sum(value != own.values.get(name) for name, value in plan.values.items())

    nearest = sorted(others, key=distance)[: _MOST_LISTED - 2]
    return list({plan.id: plan for plan in (*nearest, *others[:1], *others[-1:])}.values())


@functools.lru_cache(8)
def _plans(spec: Spec, implementation: str) -> list[Plan]:
    cases = [case for case in expand(spec, [implementation]) if case.implementation == implementation]
    return sorted(filter(_is_usable, plans_of(spread(cases))), key=lambda plan: plan.declared_bytes)


def _is_usable(plan: Plan) -> bool:
    return not plan.must_refuse and plan.declared_bytes <= _MOST_BYTES
