"""Cases near a given one, which some checks call beside it. They follow from the case and its spec alone."""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from kernelgate.cases import domain as domains
from kernelgate.cases import other_sizes
from kernelgate.cases.compile_cases import backend_for
from kernelgate.cases.expansion import Case, expand, plans_of, spread
from kernelgate.model.errors import SpecError
from kernelgate.spec.axes import Axes
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Neighbours, Plan
from kernelgate.spec.variations import varied

Sizes = Counter[tuple[str, int | None]]  # of each dimension of each tensor; and under None, of the whole tensor

_MOST_BYTES = 1 << 28
_CHEAP_FACTOR, _CHEAP_BYTES = 8, 1 << 20  # a listed case beyond both comes last, since every case makes this call
_SAMPLE = 500  # of the listed cases
_FACTORS = (4, 2)
_SLICE_LENGTHS = (1, 7, 33, 129)  # either side of the sizes at which kernels tend to switch
_SEARCH = 130  # lengths, among which one that the spec allows is looked for


def complete_plan(case: Case) -> Plan:
    """With all that depends on other cases of its spec. Raises SpecError if `batch_invariant` cannot apply to it."""
    plan = case.plan()
    if plan.must_compile:
        plan = replace(plan, compiler=backend_for(case))
    larger = _larger_than(case, plan)
    if plan.must_refuse:
        return plan
    slices = _slices(case, plan, plan.batch_axis) if plan.batch_axis else None
    other_lengths = _other_lengths(case, plan) if plan.is_stateful else None
    neighbours = Neighbours(larger, slices, other_lengths, find_others=other_sizes.finder(case))
    return replace(plan, neighbours=neighbours, rank=case.rank)


def _larger_than(case: Case, plan: Plan) -> Plan | None:
    """The shape that is called between a graph's replays: the one that is larger in most ways.

    A listed case comes first, as the kernel is known to take its shape.
    """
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
    cases = [
        case for case in expand(spec, [implementation]) if case.implementation == implementation and not case.large
    ]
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
            other = _plan_at(case, {name: [first * factor, *value[1:]] if isinstance(value, list) else first * factor})
            if other and other.dtypes == plan.dtypes:
                is_only_longer = all(shape[1:] == own[key][1:] for key, shape in other.shapes.items())
                if name in case.spec.ranged or (is_only_longer and not case.spec.domain):
                    yield other
                    break


def _plan_at(case: Case, changes: Axes, within_grid: bool = True) -> Plan | None:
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
            if length < whole and (shorter := _plan_at(case, dense | {axis: length}, within_grid=False)):
                found[length] = shorter
                break
    return tuple(found.values())


def _other_lengths(case: Case, plan: Plan) -> Plan | None:
    """Lengths are a list on which some shape depends, if only by their number."""
    in_shapes = case.variant.shape_names
    lists = {name: value for name, value in case.axes.items() if name in in_shapes and _are_lengths(value)}
    for changes in _rearrangements(lists):
        other = _plan_at(case, changes)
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
