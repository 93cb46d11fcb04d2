"""Choose the larger shape that is called between a graph's replays.

A workspace is regrown only for a shape that is larger than any before it in the process. So a larger call is due only
for a case that is itself the largest yet in some way, and only a shape beyond all that have run will do.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from kernelgate.cases.compiling import backend_for
from kernelgate.cases.expansion import Case, expand, plans_of
from kernelgate.cases.neighbours import plan_at, shapes, with_neighbours
from kernelgate.spec.axes import Range
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Plan

Sizes = Counter[tuple[str, int | None]]  # of each dimension of each tensor; and under None, of the whole tensor

_MOST_BYTES = 1 << 28
_SAMPLE = 500  # of the listed cases
_FACTORS = (4, 2)


class Growth:
    """For one worker."""

    def __init__(self) -> None:
        self._judged: defaultdict[object, Sizes] = defaultdict(Counter)  # the greatest sizes, for each set of dtypes
        self._called: defaultdict[object, Sizes] = defaultdict(Counter)

    def note(self, plan: Plan) -> None:
        self._called[plan.dtypes] |= _sizes(plan)

    def complete_plan(self, case: Case) -> Plan:
        """With all that depends on other cases, for a case that the worker is about to judge."""
        plan = case.plan()
        if plan.must_compile:
            plan = replace(plan, compiler=backend_for(case))
        return with_neighbours(case, plan, self._larger_than(case, plan))

    def _larger_than(self, case: Case, plan: Plan) -> Plan | None:
        """Notes both. It is a listed case if any will do."""
        if plan.device == "cpu" or plan.must_refuse or "graph" in plan.skip_checks:
            return None
        key, sizes = plan.dtypes, _sizes(plan)
        if sizes <= self._judged[key]:
            return None
        self._judged[key] |= sizes
        self.note(plan)
        if not all(map(math.prod, shapes(plan).values())):  # its graph may launch nothing
            return None

        called = self._called[key]

        def novelty(other: _Candidate) -> tuple[int, int]:
            return sum(size > called[place] for place, size in other.sizes.items()), -other.declared_bytes

        for others in (_listed(case.spec, case.implementation)[key], _candidates(_lengthened(case, plan))):
            if (best := max(others, key=novelty, default=None)) and novelty(best)[0]:
                self.note(best.plan)
                return best.plan
        return None


class _Candidate(NamedTuple):
    plan: Plan
    sizes: Sizes
    declared_bytes: int


def _candidates(plans: Iterable[Plan]) -> Iterator[_Candidate]:
    return (_Candidate(plan, _sizes(plan), size) for plan in plans if (size := plan.declared_bytes) <= _MOST_BYTES)


def _sizes(plan: Plan) -> Sizes:
    return Counter(
        {
            (name, index): size
            for name, shape in shapes(plan).items()
            for index, size in [*enumerate(shape), (None, math.prod(shape))]
        }
    )


@functools.lru_cache(8)
def _listed(spec: Spec, implementation: str) -> defaultdict[object, list[_Candidate]]:
    cases = [case for case in expand(spec) if case.implementation == implementation and not case.large]
    found: defaultdict[object, list[_Candidate]] = defaultdict(list)
    for other in _candidates(plans_of(cases[:: len(cases) // _SAMPLE + 1])):
        if not other.plan.must_refuse and all(map(math.prod, shapes(other.plan).values())):
            found[other.plan.dtypes].append(other)
    return found


def _lengthened(case: Case, plan: Plan) -> Iterator[Plan]:
    """Along a range of the domain. With no domain, along first dimensions alone, which a kernel seldom limits."""
    ranged = {axis.name for axis in (case.spec.domain.axes if case.spec.domain else ()) if isinstance(axis, Range)}
    own = shapes(plan)
    for name, value in case.axes.items():
        first = value[0] if isinstance(value, list) and value else value
        for factor in _FACTORS if type(first) is int else ():
            other = plan_at(case, {name: [first * factor, *value[1:]] if isinstance(value, list) else first * factor})
            if other and other.dtypes == plan.dtypes:
                is_only_longer = all(shape[1:] == own[key][1:] for key, shape in shapes(other).items())
                if name in ranged or (is_only_longer and not case.spec.domain):
                    yield other
                    break
