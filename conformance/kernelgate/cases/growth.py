"""Choose the larger shape that is called between a graph's replays. It follows from the case and its spec alone."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from kernelgate.cases.compiling import backend_for
from kernelgate.cases.expansion import Case, expand, plans_of, spread
from kernelgate.cases.neighbours import plan_at, with_neighbours
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Plan
from kernelgate.spec.variations import varied

Sizes = Counter[tuple[str, int | None]]  # of each dimension of each tensor; and under None, of the whole tensor

_MOST_BYTES = 1 << 28
_CHEAP_FACTOR, _CHEAP_BYTES = 8, 1 << 20  # a listed case beyond both comes last, since every case makes this call
_SAMPLE = 500  # of the listed cases
_FACTORS = (4, 2)


def complete_plan(case: Case) -> Plan:
    """With all that depends on other cases of its spec."""
    plan = case.plan()
    if plan.must_compile:
        plan = replace(plan, compiler=backend_for(case))
    return with_neighbours(case, plan, _larger_than(case, plan))


def _larger_than(case: Case, plan: Plan) -> Plan | None:
    """The one that is larger in most ways. A listed case comes first, as the kernel is known to take its shape."""
    if plan.device == "cpu" or plan.must_refuse or "graph" in plan.skip_checks:
        return None
    if not all(map(math.prod, plan.shapes.values())):  # its graph may launch nothing
        return None
    own, listed = _sizes(plan), _listed(case.spec, case.implementation)[plan.dtypes]
    most = max(_CHEAP_FACTOR * plan.declared_bytes, _CHEAP_BYTES)
    cheap = (other for other in listed if plan.declared_bytes < other.declared_bytes <= most)

    def novelty(other: _Candidate) -> tuple[int, int]:
        return sum(size > own[place] for place, size in other.sizes.items()), -other.declared_bytes

    for others in (cheap, _candidates(_lengthened(case, plan)), listed):
        if (best := max(others, key=novelty, default=None)) and novelty(best)[0]:
            return best.plan
    return None


class _Candidate(NamedTuple):
    plan: Plan
    sizes: Sizes
    declared_bytes: int


def _candidates(plans: Iterable[Plan]) -> Iterator[_Candidate]:
    return (_Candidate(plan, _sizes(plan), size) for plan in plans if (size := plan.declared_bytes) <= _MOST_BYTES)


def _sizes(plan: Plan) -> Sizes:
    indexed = {name: [*enumerate(shape), (None, math.prod(shape))] for name, shape in plan.shapes.items()}
    return Counter({(name, index): size for name, sizes in indexed.items() for index, size in sizes})


@functools.lru_cache(8)
def _listed(spec: Spec, implementation: str) -> defaultdict[object, list[_Candidate]]:
    cases = [case for case in expand(spec) if case.implementation == implementation and not case.large]
    cases = [case for case in cases if not varied(case.axes)]  # a kernel may crash on a layout or on NaN
    found: defaultdict[object, list[_Candidate]] = defaultdict(list)
    for other in _candidates(plans_of(spread(cases, _SAMPLE))):
        is_new = all(other.sizes.items() != known.sizes.items() for known in found[other.plan.dtypes])
        if is_new and not other.plan.must_refuse and all(map(math.prod, other.plan.shapes.values())):
            found[other.plan.dtypes].append(other)
    return found


def _lengthened(case: Case, plan: Plan) -> Iterator[Plan]:
    """Along a range of the domain. With no domain, along first dimensions alone, which a kernel seldom limits."""
    own = plan.shapes
    for name, value in case.axes.items():
        first = value[0] if isinstance(value, list) and value else value
        for factor in _FACTORS if type(first) is int else ():
            other = plan_at(case, {name: [first * factor, *value[1:]] if isinstance(value, list) else first * factor})
            if other and other.dtypes == plan.dtypes:
                is_only_longer = all(shape[1:] == own[key][1:] for key, shape in other.shapes.items())
                if name in case.spec.ranged or (is_only_longer and not case.spec.domain):
                    yield other
                    break
