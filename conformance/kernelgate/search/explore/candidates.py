"""The cases that a search may try: those that an expert would, random ones, and very large ones."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from kernelgate.cases import domain as domains
from kernelgate.cases import sampling
from kernelgate.cases.domain import Domain
from kernelgate.cases.expansion import Case, plans_of
from kernelgate.cases.sampling import Dice, Options
from kernelgate.model.verdict import Trace
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Range
from kernelgate.spec.loading import EXPLORED
from kernelgate.spec.plans import Plan

T = TypeVar("T")
_DRAWS = 200
_PAST_GRID_LIMIT = 65537  # a launch's y and z end at 65535
_PAST_32_BITS = 2**31 + 2**25  # elements: enough that whole rows lie beyond 2^31


class Point(NamedTuple):
    case: Case
    domain: Domain
    plan: Plan

    def at(self, axes: Axes) -> "Point | None":
        return point_in(self.domain, axes)


def point_in(domain: Domain, axes: Axes | None) -> Point | None:
    """None if the domain's conditions rule it out."""
    if axes is None or not (plan := domain.plan_if_sound(axes)):
        return None
    return Point(Case.of(domain.spec, domain.implementation, EXPLORED, axes), domain, plan)


def in_turn(*streams: Iterable[T | None]) -> Iterator[T]:
    return (item for items in itertools.zip_longest(*streams) for item in items if item is not None)


class Candidates:
    def __init__(self, listed: Sequence[Case], dice: Dice, trace: Trace | None, lacking: Iterable[str] = ()) -> None:
        """`listed` are small cases of one implementation. `trace` is from one, and tells what the kernel takes."""
        spec, implementation = listed[0].spec, listed[0].implementation
        self.dice, self.is_declared = dice, bool(spec.domain)
        self.ranks: dict[str, int] | None = dict(trace.ranks) if trace else None
        self.shared = trace.shared if trace else frozenset()
        self.sizes = spec.variants[implementation].shape_names
        self.useless: set[tuple[str, str]] = set()  # layouts that are not worth drawing again
        if spec.domain:
            found = [domains.declared(spec, implementation)]
        else:
            found = domains.inferred(spec, implementation, list(plans_of(listed)))
        where = spec.implementations[implementation].where
        self.domains = [replace(domain.with_conditions(where), lacking=frozenset(lacking)) for domain in found]

    def near(self, case: Case) -> Point | None:
        """A listed case's values, as a point of the domain."""
        for plan, domain in itertools.product(plans_of([case]), self.domains):
            names = variations.plain(dict.fromkeys(domain.names)).keys()
            is_its_own = self.is_declared or names == variations.plain(case.axes).keys()
            if is_its_own and names <= plan.values.keys():
                axes = {name: plan.values[name] for name in names} | variations.varied(case.axes)
                if domain.has(axes) and (point := point_in(domain, axes)):
                    return point
        return None

    def by_experts(self) -> Iterator[Point]:
        return in_turn(*map(self._by_experts_in, self.domains))

    def _by_experts_in(self, domain: Domain) -> Iterator[Point]:
        corners = sampling.corners(domain, self.dice, domain.plan_if_sound)
        streams: list[Iterable[Point | None]] = [(point_in(domain, axes) for axes in corners)]
        if ordinary := self._corner(domain, {}):
            streams += [self.twins(ordinary), *self._variations(ordinary)]
        long_ones = [{axis: axis.at_least(_PAST_GRID_LIMIT)} for axis in domain.ranges if axis.high > _PAST_GRID_LIMIT]
        streams.append(self._corner(domain, fixed, is_least=True) for fixed in long_ones)
        if not self.is_declared:  # then a kernel may refuse these, but may still not crash or be wrong
            ranges = [axis for axis in domain.ranges if axis.name in self.sizes and axis.low < axis.high]
            below = [{axis: value} for axis in ranges for value in (0, 1) if value < axis.low and not value % axis.step]
            streams.append(self._corner(domain, fixed) for fixed in below)
        return (self._as_required(point) for point in in_turn([ordinary], *streams))

    def _corner(self, domain: Domain, fixed: Mapping[Range, int], is_least: bool = False) -> Point | None:
        return point_in(domain, sampling.corner(domain, self.dice, domain.plan_if_sound, fixed, is_least))

    def twins(self, point: Point) -> Iterator[Point | None]:
        """The same shapes, with one other scalar or dtype. A cache whose key leaves that out is then stale."""
        axes, domain = point.case.axes, point.domain
        for name, value in point.plan.values.items():
            if self._is_free_scalar(name, point):
                yield from (point.at(axes | {name: other}) for other in _other_scalars(value))
        for axis in domain.lists:
            for row in itertools.islice(axis.rows.values(), 16):
                yield point.at(axes | {name: value for name, value in row.items() if name not in domain.ranged})
        for span in domain.ranges:
            if span.name not in self.sizes:
                yield from (point.at(span.moved(axes, span.at_least(end))) for end in (span.low, span.high))

    def _is_free_scalar(self, name: str, point: Point) -> bool:
        """A float param that both the kernel and the oracle take, and that follows from no other."""
        params, values = point.case.variant.params, point.plan.values
        if name in point.case.axes or name not in self.shared or type(values[name]) is not float:
            return False
        return not any(type(values.get(other)) is float for other in params[name].names)

    def _variations(self, point: Point) -> Iterator[list[Point | None]]:
        """Each kind for all the tensors that can share it; and for each tensor alone."""
        options = self._options(point)
        together, alone = [], []
        for name, kinds in options.items():
            for kind in kinds:
                others = [other for other in options if kind in options[other]]
                group = sampling.of_one_shape(point.plan, others, name) if name.endswith(".values") else others
                together.append(dict.fromkeys(group, kind))
                alone.append({name: kind})
        together = list({str(changes): changes for changes in together}.values())
        for some in (together[::2], together[1::2], alone):  # those that cover most come twice as fast
            yield [point.at(point.case.axes | changes) for changes in some]

    def _options(self, point: Point) -> Options:
        options = sampling.options(point.domain, point.plan, self.ranks)
        return {name: [kind for kind in kinds if (name, kind) not in self.useless] for name, kinds in options.items()}

    def _as_required(self, point: Point) -> Point:
        """With a layout or values from the domain's list, if that leaves out `dense` or `normal`."""
        required = [what for what in variations.KINDS if sampling.is_required(point.domain, what)]
        return self.varied(point, *required, keep=True) if required else point

    def varied(self, point: Point, *whats: str, keep: bool = False) -> Point:
        """With a random "layout" or kind of "values", or both. With `keep`, those that it has already stay."""
        changes: Axes = {}
        for what in whats:
            changes |= sampling.vary(point.domain, point.plan, self._options(point), self.dice, what, may_stay=False)
        return point.at(point.case.axes | changes | (variations.varied(point.case.axes) if keep else {})) or point

    def at_random(self, most: int) -> Point | None:
        """With no tensor of over `most` elements, unless the domain has few such cases."""
        domain, point = self.dice.pick(self.domains), None
        for _ in range(_DRAWS):
            found = point_in(domain, sampling.draw(domain, self.dice))
            if found and (not point or found.plan.most_elements < point.plan.most_elements):
                point = found
                if point.plan.most_elements <= most:
                    break
        return point and self._as_required(point)

    def at_constant(self, number: int) -> Iterator[Point]:
        """A number in the wrapper's code may be a size that it treats specially."""
        for domain in self.domains:
            ranges = [axis for axis in domain.ranges if axis.low < axis.high and number in axis]
            yield from map(self._as_required, filter(None, (self._corner(domain, {axis: number}) for axis in ranges)))

    def past_32_bits(self) -> Iterator[Point]:
        """For each tensor, cases in which it has just over 2^31 elements. Each size in turn is the last to grow."""
        for small in self.domains:
            domain = replace(small, most=domains.MOST_IF_LARGE)
            unlimited = replace(domain, conditions=(), most=math.inf)
            ranges = [axis for axis in domain.ranges if axis.name in self.sizes]
            if not (start := self._corner(domain, {}, is_least=True)):
                continue
            for tensor, last in itertools.product([*start.plan.inputs, *start.plan.outputs], ranges):
                axes = start.case.axes
                # With no declared domain nothing says how far a size may go, so the last goes as far as it must.
                endless = last if self.is_declared or last.low == last.high else replace(last, high=2**32)
                for axis in [*(axis for axis in ranges if axis is not last), endless]:
                    axes = _grown(unlimited, axes, axis, tensor)
                if _elements(unlimited, axes, tensor) > 2**31 and (point := point_in(domain, axes)):
                    yield self._as_required(point)


class Novelty:
    """Chooses, among random cases, the one least like those judged so far.

    A fault inside a device kernel takes no path of its own, so only an even cover of sizes and their pairs finds it.
    """

    def __init__(self) -> None:
        self._seen: Counter[Hashable] = Counter()

    def add(self, point: Point) -> None:
        self._seen.update(trait for trait, _ in _weighted_traits(point))

    def newest(self, points: Iterable[Point]) -> Point | None:
        def score(point: Point) -> float:
            return sum(weight / (1 + self._seen[trait]) ** 2 for trait, weight in _weighted_traits(point))

        return max(points, key=score, default=None)


def _weighted_traits(point: Point) -> list[tuple[Hashable, int]]:
    """Each size to within a quarter of an octave; and every pair of rough sizes, alignments and other values."""
    ranged = point.domain.ranged
    rough: list[Hashable] = [(name, repr(value)) for name, value in point.case.axes.items() if name not in ranged]
    fine: list[Hashable] = []
    for axis in point.domain.ranges:
        size = abs(axis.value_in(point.case.axes) or 0)
        bits, alignment = size.bit_length(), min((size & -size).bit_length(), 8)
        rough += [(str(axis), "bits", bits // 2), (str(axis), "alignment", (alignment + 1) // 3)]
        fine.append((str(axis), bits, size >> max(bits - 3, 0)))
    return [*((trait, len(rough)) for trait in fine), *((pair, 1) for pair in itertools.combinations(rough, 2))]


def _elements(domain: Domain, axes: Axes, name: str) -> int:
    plan = domain.plan_if_sound(axes)
    return math.prod(plan.shapes.get(name, [0])) if plan else 0


def _grown(domain: Domain, axes: Axes, axis: Range, tensor: str) -> Axes:
    """With the least value of this axis that takes the tensor past 2^31 elements, or else with its greatest."""
    values = range(axis.value_in(axes) or axis.low, axis.high + 1, axis.step)

    def elements(value: int) -> int:
        return _elements(domain, axis.moved(axes, value), tensor)

    if not values or elements(values[-1]) <= elements(values[0]):
        return axes
    return axis.moved(axes, values[min(bisect.bisect_left(values, _PAST_32_BITS, key=elements), len(values) - 1)])


def _other_scalars(value: float) -> list[float]:
    """These keep its sign and its side of 1, which is most often all that a scalar's contract asks."""
    size = abs(value)
    if not 0 < size < math.inf:
        return []
    others = [(size + 1) / 2 if 1 < size <= 2 else size / 2, math.sqrt(size)]
    return [math.copysign(float(f"{other:.3g}"), value) for other in others if other != size]
