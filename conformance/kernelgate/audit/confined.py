"""Faults that are confined to one region of the domain: an octave of a range, a dtype, or a corner.

Each is tried in a kernel that takes every case, and in kernels that make use of the refusals that the spec permits.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from kernelgate.audit.attempts import Subject
from kernelgate.cases import domain as domains
from kernelgate.cases.cover import cover
from kernelgate.cases.domain import Domain
from kernelgate.cases.expansion import Case
from kernelgate.engine import Skip
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.model.verdict import Verdict
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Range, spelt
from kernelgate.spec.expressions import Expression
from kernelgate.spec.loading import EXPLORED
from kernelgate.spec.plans import Plan
from kernelgate.spec.vocabulary import DTYPES
from kernelgate.tolerance.comparison import has_judged_any
from kernelgate.worker.runner import Result, stand_ins_judged

_NEAR = 4  # a size within this factor of a corner's is in that corner
_TRIES = 4  # cases of a region


class Region(NamedTuple):
    words: str
    holds: Callable[[Axes], bool]
    octave: tuple[str, int, int] | None = None


class Kernel(NamedTuple):
    """One that is right, but for what it does not take."""

    words: str
    refuses: Callable[[Case], bool] = lambda _: False
    lacks: frozenset[str] = frozenset()

    def judged_form(self, case: Case) -> Case | None:
        """The case, or the stand-in for it that the kernel answers."""
        first = self._meet(case)
        results = itertools.chain([first], stand_ins_judged(first, self._meet))
        return next((result.case for result in results if not result.verdict.is_declined), None)

    def _meet(self, case: Case) -> Result:
        left_out = tuple(sorted(self.lacks.intersection(case.plan().features))) if self.lacks else ()
        is_refused = not left_out and self.refuses(case)
        return Result(case, Verdict(left_out=left_out, evidence="rejected" if is_refused else "none"))


class Findings(NamedTuple):
    faults: int
    surviving: int
    lines: list[str]


def find(cases: Sequence[Case], seed: int) -> Findings:
    """`cases` are those of one implementation. Cases that cover its whole domain show which regions there are."""
    spec, implementation = cases[0].spec, cases[0].implementation
    try:
        domain = domains.declared(spec, implementation) if spec.domain else None
        witnesses = cover(spec, implementation, EXPLORED) if domain else []
    except SpecError:  # an inherited domain that no longer fits
        domain = None
    if not domain:
        return Findings(0, 0, [])
    regions, stops = list(_regions(domain, witnesses)), _Stops(seed)
    small_first = sorted(cases, key=lambda case: case.plan().most_elements)
    survivors: dict[str, tuple[Region, Kernel]] = {}
    for kernel in _kernels(domain):
        reachable = [kernel.judged_form(Case.of(spec, implementation, EXPLORED, axes)) for axes in witnesses]
        judged = [(case, case.plan().values) for case in filter(None, map(kernel.judged_form, small_first))]
        for region in regions:
            if region.words not in survivors and any(case and region.holds(case.axes) for case in reachable):
                inside = [case for case, values in judged if region.holds(values)]
                if not stops.in_any(inside, is_empty=region.octave is not None and not any(region.octave[1:])):
                    survivors[region.words] = region, kernel
    mend = "a grid with `generate: auto` would stop it"
    lines = [f"wrong answers only where {words}{kernel}; {mend}" for words, kernel in _joined(survivors.values())]
    return Findings(len(regions), len(survivors), lines)


class _Stops:
    """Whether a case judges any element, and so would stop a wrong answer. Other faults show how wrong."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.known: dict[tuple[str, str], bool] = {}

    def in_any(self, cases: list[Case], is_empty: bool) -> bool:
        """What goes wrong in an empty region is a launch, and any case there shows that."""
        if (is_empty and cases) or any(self.known.get(_key(case)) for case in cases):
            return True
        plans = ((case, case.plan()) for case in cases)
        usual = sorted((pair for pair in plans if _has_elements(pair[1])), key=lambda pair: pair[1].has_unusual_data)
        return any(self._in(case, plan) for case, plan in usual[:_TRIES])

    def _in(self, case: Case, plan: Plan) -> bool:
        if _key(case) not in self.known:
            self.known[_key(case)] = False
            with suppress(OracleError, Skip, MemoryError):
                subject = Subject(plan.forward, self.seed)
                self.known[_key(case)] = has_judged_any(subject.reference.judge(subject.right))
        return self.known[_key(case)]


def _key(case: Case) -> tuple[str, str]:
    return case.grid, spelt(case.axes)


def _has_elements(plan: Plan) -> bool:
    return any(output and 0 not in (output.shape or ()) for output in plan.forward.outputs.values())


def _regions(domain: Domain, witnesses: list[Axes]) -> Iterator[Region]:
    for axis in domain.ranges:
        for bits in sorted({axes[axis.name].bit_length() for axes in witnesses if axes[axis.name] >= 0}):
            low, high = max(1 << bits >> 1, axis.low), min((1 << bits) - 1, axis.high)
            yield _within({axis: (low, high)})._replace(octave=(axis.name, low, high))
    for name in (name for axis in domain.lists for name in axis.names):
        for dtype in filter(DTYPES.__contains__, dict.fromkeys(str(axes[name]) for axes in witnesses)):
            yield Region(f"{name} is {dtype}", lambda axes, pair=(name, dtype): pair in axes.items())  # type: ignore[misc]
    for a, b in itertools.combinations(domain.ranges, 2) if witnesses else ():
        corner = max(witnesses, key=lambda axes: sorted([axes[a.name], axes[b.name]]))
        yield _within({axis: (axis.at_least(corner[axis.name] // _NEAR), axis.high) for axis in (a, b)})
    for short, long in itertools.permutations(domain.ranges, 2):
        least = short.at_least(1)
        if sizes := [axes[long.name] for axes in witnesses if axes[short.name] == least]:
            yield _within({short: (least, least), long: (long.at_least(int(max(sizes) ** 0.5)), long.high)})


def _within(bounds: dict[Range, tuple[int, int]]) -> Region:
    def holds(axes: Axes) -> bool:
        sizes = ((axis.value_in(axes), low, high) for axis, (low, high) in bounds.items())
        return all(size is not None and low <= size <= high for size, low, high in sizes)

    return Region(" and ".join(_band(axis.name, *ends) for axis, ends in bounds.items()), holds)


def _band(name: str, low: int, high: int) -> str:
    return f"{name} is {low}" if low == high else f"{name} is {low} to {high}"


def _kernels(domain: Domain) -> Iterator[Kernel]:
    spec = domain.spec
    rules = [each.may_reject for each in (spec.domain, spec.implementations[domain.implementation]) if each]
    whens = [rule.when for rule in rules if rule and rule.when]
    yield Kernel("")
    yield Kernel(", in a kernel that takes only dense tensors", _has_a_layout)
    for name in spec.features:
        yield Kernel(f", in a kernel that lacks `{name}`", lacks=frozenset([name]))
    for when in whens:
        for term in when.disjuncts():
            yield Kernel(f", in a kernel that refuses some of `{when.text}`", _meeting([term]))
    if any(rule and not rule.when for rule in rules):
        for axis in domain.lists:
            for words, row in axis.rows.items():
                yield Kernel(f", in a kernel that takes only {words}", _other_than(row))

    def refuses_all(case: Case) -> bool:
        return _has_a_layout(case) or _meeting([*whens, *filter(None, [_when_of_its_grid(case)])])(case)

    yield Kernel(", in a kernel that takes as little as it may", refuses_all, frozenset(spec.features))


def _has_a_layout(case: Case) -> bool:
    return bool(variations.varied_layouts(case.axes))


def _when_of_its_grid(case: Case) -> Expression | None:
    rule = case.spec.grid(case.grid).may_reject
    return rule.when if rule else None


def _meeting(conditions: list[Expression]) -> Callable[[Case], bool]:
    return lambda case: any(map(case.meets, conditions))


def _other_than(row: Axes) -> Callable[[Case], bool]:
    return lambda case: any(case.axes.get(name, value) != value for name, value in row.items())


def _joined(survivors: Iterable[tuple[Region, Kernel]]) -> list[tuple[str, str]]:
    """The octaves of one range share a line, and those that adjoin make one band."""
    bands: dict[tuple[str, str], list[list[int]]] = {}
    others = []
    for region, kernel in survivors:
        if not region.octave:
            others.append((region.words, kernel.words))
            continue
        name, low, high = region.octave
        runs = bands.setdefault((name, kernel.words), [])
        if runs and runs[-1][1] + 1 == low:
            runs[-1][1] = high
        else:
            runs.append([low, high])
    spans = [(", or ".join(_band(name, *run) for run in runs), kernel) for (name, kernel), runs in bands.items()]
    return [*spans, *others]
