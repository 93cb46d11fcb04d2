"""Expand a spec into cases."""

import heapq
import itertools
import math
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgate.cases import domain
from kernelgate.cases.cover import cover
from kernelgate.cases.planner import Scope, planner_for
from kernelgate.cases.sampling import generate
from kernelgate.cases.tensors import is_true
from kernelgate.model.errors import Place, SpecError, UsageError, unknown
from kernelgate.spec import document, variations
from kernelgate.spec.axes import Axes, axis_name, joined, literal, parts_of, spelt
from kernelgate.spec.expressions import Expression
from kernelgate.spec.loading import EXPLORED, Spec
from kernelgate.spec.model import Implementation
from kernelgate.spec.plans import Plan
from kernelgate.spec.validation import validate

MAX_CASES = 2_000_000  # of one spec, before `where`
_DRAWN = 128
_SAMPLE = 64  # cases of a grid that loading plans, beyond those needed to reach every expression


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    id: str
    spec: Spec
    implementation: str
    grid: str
    axes: Axes
    lot: int = _DRAWN  # its place in a fixed draw among its implementation's cases, if that is near the front

    @classmethod
    def of(cls, spec: Spec, implementation: str, grid: str, axes: Axes) -> "Case":
        """One that the engine chose."""
        axes = variations.plain(axes) | variations.varied(axes)
        return cls(f"{spec.name}/{implementation}/{grid}/{spelt(axes)}", spec, implementation, grid, axes)

    @property
    def variant(self) -> Spec:
        """The spec as its implementation sees it."""
        return self.spec.variants[self.implementation]

    @property
    def kernel(self) -> Implementation:
        return self.spec.implementations[self.implementation]

    @property
    def large(self) -> bool:
        return self.spec.grid(self.grid).large

    @property
    def device(self) -> str:
        return self.kernel.device

    @property
    def rank(self) -> int:
        """The lower, the more of a tuner's configs it gets. One that a search chose gets them all."""
        return self.lot if self.spec.grid(self.grid).explored is None else 0

    def plan(self) -> Plan:
        try:
            return planner_for(self.spec, self.implementation, self.grid, tuple(self.axes)).plan(self.id, self.axes)
        except SpecError as error:
            raise self._named(error) from None

    def meets(self, *conditions: Expression | None) -> bool:
        if not any(conditions):
            return True
        try:
            scope = Scope(self.axes, self.variant.params)
            return all(is_true(condition, scope) for condition in conditions)
        except SpecError as error:
            raise self._named(error) from None

    def _named(self, error: SpecError) -> SpecError:
        return SpecError(error.place, f"{error.cause} (in case {self.id})")


def expand(spec: Spec, wanted: Collection[str] | None = None) -> list[Case]:
    """Every case of a spec, large ones included. Raises SpecError for a mistake that shows without running.

    `generate: auto` takes seconds, so it is left out for any implementation that is not `wanted`.
    """
    validate(spec.with_stand_in())
    cases: list[Case] = []
    count = 0
    for name, grid in spec.grids.items():
        size = grid.generate if isinstance(grid.generate, int) else math.prod(len(axis.rows) for axis in grid.axes)
        count += len(spec.implementations) * size
        if count > MAX_CASES:
            raise SpecError(grid.place(), f"with '{name}' the spec has {count:,} cases; the limit is {MAX_CASES:,}")
    for name, implementation in spec.implementations.items():
        before = len(cases)
        grids = {
            key: grid for key, grid in spec.grids.items() if grid.generate != "auto" or wanted is None or name in wanted
        }
        for key, grid in grids.items():
            kept = [case for case in _cases_of(spec, name, key) if case.meets(grid.where)]
            if not kept and grid.generate != "auto":
                raise SpecError(grid.place("where"), f"the grid '{key}' has no cases: `where` keeps none")
            kept = [case for case in kept if case.meets(implementation.where)]
            for case in _sample(kept, spec.variants[name]):
                case.plan()
            cases += kept
        if len(cases) == before and len(grids) == len(spec.grids):
            raise SpecError(implementation.place("where"), f"'{name}' has no cases: `where` keeps none")
        drawn = heapq.nsmallest(_DRAWN, range(before, len(cases)), key=lambda place: _ticket(cases[place]))
        for lot, place in enumerate(drawn):
            cases[place] = replace(cases[place], lot=lot)
    return cases


def _ticket(case: Case) -> int:
    """Evenly spaced cases could all share some axis's value, and a new case would move them all."""
    return zlib.crc32(case.id.partition("/")[2].encode(errors="replace")) + (case.large << 32)


def spread(cases: Sequence[Case], most: int = 2000) -> Sequence[Case]:
    """A sample from all through them, for work that would take too long on every case."""
    return cases[:: len(cases) // most + 1]


def plans_of(cases: Iterable[Case]) -> Iterator[Plan]:
    """A case with no plan is left out. It reports its mistake when it is judged."""
    for case in cases:
        with suppress(SpecError):
            yield case.plan()


def explored_case(spec: Spec, identifier: str) -> Case | None:
    """The case that an id from `explore` describes, or None if the id is not such a one of this spec."""
    found = re.fullmatch(rf"{re.escape(spec.name)}/([^/]+)/{EXPLORED}/([\w.]+=.+)", identifier)
    if not found or found[1] not in spec.implementations:
        return None
    place, variant = Place(Path("--case"), 0), spec.variants[found[1]]
    known = [*variant.axes, *variant.params, *variant.variation_names]
    try:
        axes = {}
        for part in parts_of(found[2]):
            name, _, text = part.partition("=")
            if axis_name(name, place) not in known:
                raise SpecError(place, unknown("axis", name, known))
            axes[name] = literal(name, document.parse(text or "''", place.file))[0]
        (case := Case(identifier, spec, found[1], EXPLORED, axes)).plan()
    except SpecError as error:
        raise UsageError(f"--case {identifier!r}: {error.cause}") from None
    return case


def _cases_of(spec: Spec, implementation: str, grid: str) -> Iterable[Case]:
    if (count := spec.grids[grid].generate) == "auto":
        chosen = cover(spec, implementation, grid)
    elif count:
        chosen = generate(domain.declared(spec, implementation, grid), count)
    elif spec.grids[grid].explored:
        chosen = [case.axes for case in product(spec, implementation, grid)]
    else:
        return product(spec, implementation, grid)
    return [Case.of(spec, implementation, grid, axes) for axes in chosen]


def product(spec: Spec, implementation: str, grid: str) -> Iterator[Case]:
    for rows in itertools.product(*(axis.rows.items() for axis in spec.grids[grid].axes)):
        parts, values = zip(*rows, strict=True)
        yield Case(f"{spec.name}/{implementation}/{grid}/{','.join(parts)}", spec, implementation, grid, joined(values))


def _sample(cases: list[Case], spec: Spec) -> list[Case]:
    """Cases spread over a grid, and for each tensor with a `when`, the first case that has it."""
    step = len(cases) // _SAMPLE | 1
    conditions = [tensor.when for tensor in (*spec.inputs.values(), *spec.outputs.values()) if tensor.when]
    first = (next((case for case in cases if case.meets(condition)), None) for condition in conditions)
    return [*cases[::step], *filter(None, first), *cases[-1:]]
