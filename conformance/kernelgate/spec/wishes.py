"""What `generate: auto` must cover. A wish says what some case should have, and leaves the rest open.

As in `sampling`, what this module chooses must never change.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from kernelgate.spec import sampling, variations
from kernelgate.spec.axes import Axes, Range
from kernelgate.spec.plans import Plan, TensorPlan
from kernelgate.spec.terrain import Terrain, alignment
from kernelgate.spec.vocabulary import DTYPES

USUAL = 3  # a smaller size hides faults along other axes: with one key, attention ignores its queries
_LONG = 1024
_TILE = 16


@dataclass(frozen=True)
class Wish:
    settings: frozenset[int]  # of the terrain's, those that will do
    sizes: Mapping[Range, frozenset[int]] = field(default_factory=dict)  # likewise, for some of the ranges
    layouts: Axes = field(default_factory=dict)
    values: Axes = field(default_factory=dict)
    variants: frozenset[int] = frozenset(range(variations.VARIANTS))
    is_needed: bool = True  # even if it takes a large case
    fallback: "Wish | None" = None  # if the domain has no such case

    @cached_property
    def is_not_finite(self) -> bool:
        return any(kind in variations.NOT_FINITE for kind in self.values.values())

    @property
    def is_degenerate(self) -> bool:
        return any(max(map(abs, sizes)) < USUAL <= axis.high for axis, sizes in self.sizes.items())

    @property
    def least_elements(self) -> int:
        """A guess, from its two longest ranges."""
        return math.prod(sorted(abs(min(sizes)) for sizes in self.sizes.values())[-2:])

    def joined(self, other: "Wish") -> "Wish | None":
        """One that stands for both, if they do not conflict."""
        if self.settings.isdisjoint(other.settings) or self.variants.isdisjoint(other.variants):
            return None
        for ours, theirs in ((self.layouts, other.layouts), (self.values, other.values)):
            if ours and theirs and ours != theirs:
                return None
        # Much of a result goes unjudged on such data, and would hide the fault that the other wish is for.
        if self.is_not_finite != other.is_not_finite:
            return None
        sizes = dict(self.sizes)
        for axis, wanted in other.sizes.items():
            sizes[axis] = sizes.get(axis, wanted) & wanted
            if not sizes[axis]:
                return None
        layouts, values = self.layouts or other.layouts, self.values or other.values
        return Wish(self.settings & other.settings, sizes, layouts, values, self.variants & other.variants)


class Wishes:
    def __init__(self, terrain: Terrain) -> None:
        self.terrain, self.domain = terrain, terrain.domain
        self.plain = terrain.plainest()
        self.ranges = [axis for axis in self.domain.ranges if len(terrain.menus[axis]) > 1]
        having: dict[object, list[int]] = {}
        of_dtype: dict[object, list[int]] = {}
        for number, setting in enumerate(terrain.settings):
            for row in setting.rows:
                having.setdefault(row, []).append(number)
            for name, value in setting.axes.items():
                if isinstance(value, str) and value in DTYPES:
                    of_dtype.setdefault((name, value), []).append(number)
        self._having = list(having.values())
        self._of_dtype = list(of_dtype.values()) or [list(range(len(terrain.settings)))]
        self.rows = [*map(terrain.plainest, self._having)]  # the plainest settings with each row of each list
        self.dtypes = [*map(terrain.plainest, self._of_dtype)]

    def of_octaves(self) -> Iterator[Wish]:
        """For each dtype, an aligned and a ragged size in each octave of each range."""
        for plain, every in zip(self.dtypes, map(frozenset, self._of_dtype), strict=True):
            yield Wish(plain, fallback=Wish(every))
            for axis in self.ranges:
                for octave in self.terrain.octaves[axis]:
                    anywhere = {axis: frozenset(octave.sizes)}
                    for sizes in filter(None, (octave.aligned, octave.ragged)):
                        wanted = {axis: frozenset(sizes)}
                        in_any_setting = Wish(every, wanted, fallback=Wish(every, anywhere))
                        yield Wish(plain, wanted, fallback=Wish(plain, anywhere, fallback=in_any_setting))

    def of_ends(self) -> Iterator[Wish]:
        """Each range at its greatest; all least; and one least beside another that is long."""
        menus = self.terrain.menus
        least = {axis: frozenset([next(size for size in menus[axis] if size)]) for axis in self.ranges}
        for axis in self.ranges:
            greatest = {axis: frozenset(menus[axis][-1:])}
            yield Wish(self.plain, greatest, fallback=Wish(frozenset(range(len(self.terrain.settings))), greatest))
        yield Wish(self.plain, least)
        for short, long in itertools.permutations(self.ranges, 2):
            for sizes in self._bands(long, 4)[1:]:
                yield Wish(self.plain, {short: least[short], long: sizes}, is_needed=False)

    def of_sizes(self) -> Iterator[Wish]:
        """Other kinds of size in each octave, and each pair of ranges in each pair of bands."""
        for axis in self.ranges:
            for octave in self.terrain.octaves[axis]:
                for sizes in filter(None, (octave.multiples, octave.partly_aligned, octave.first, octave.last)):
                    if max(map(abs, sizes)) >= USUAL:
                        yield Wish(self.plain, {axis: frozenset(sizes)}, is_needed=False)
        for a, b in itertools.combinations(self.ranges, 2):
            for of_a, of_b in itertools.product(self._bands(a, 2), self._bands(b, 2)):
                yield Wish(self.plain, {a: of_a, b: of_b}, is_needed=False)

    def of_lists(self) -> Iterator[Wish]:
        """Each listed value: with each other one, at the least size, and in each band of each range."""
        for ours, theirs in itertools.combinations_with_replacement(self._having, 2):
            if both := set(ours).intersection(theirs):
                yield Wish(self.terrain.plainest(both))
        for settings, axis in itertools.product(self.rows, self.ranges):
            if settings not in self.dtypes:
                for sizes in self._bands(axis, 3):
                    yield Wish(settings, {axis: sizes}, is_needed=False)
                for size in (size for size in (0, 1) if size in axis and self.plain.isdisjoint(settings)):
                    yield Wish(settings, {axis: frozenset([size])})
        for settings in self.rows:
            yield from (Wish(settings, sizes) for sizes in self._aligned_and_ragged())

    def of_variations(self, samples: Mapping[int, Plan]) -> Iterator[Wish]:
        """Layouts and values. `samples` has a small case for each of some settings."""
        options = {number: sampling.options(self.domain, plan) for number, plan in samples.items()}
        for name, kind in dict.fromkeys(
            (n, k) for some in options.values() for n, kinds in some.items() for k in kinds
        ):
            fit = {self._form(samples[number], name) for number, some in options.items() if kind in some.get(name, ())}
            numbers = {number for number, plan in samples.items() if self._form(plan, name) in fit}
            sample = next(samples[number] for number, some in options.items() if kind in some.get(name, ()))
            if name.endswith(".layout"):
                yield from self._of_layout(name, kind, numbers, sample)
            else:
                names = [other for other, kinds in sampling.options(self.domain, sample).items() if kind in kinds]
                yield from self._of_values(name, kind, numbers, sampling.of_one_shape(sample, names, name))

    def _of_layout(self, name: str, kind: str, numbers: set[int], sample: Plan) -> Iterator[Wish]:
        tensor = _tensor(sample, name)
        assert tensor
        wish = Wish(self.terrain.plainest(numbers), layouts={name: kind})
        # A fast path that ignores strides may be taken only by aligned sizes, or only by long rows.
        in_turn = itertools.cycle([self._few_rows()] if kind == "far" else self._aligned_and_ragged())
        for variants, sizes in zip(_forms(kind, len(tensor.shape or ())), in_turn, strict=False):
            yield replace(wish, variants=variants, sizes=sizes, fallback=wish)
        if kind not in ("far", "other_width"):
            yield from (replace(wish, sizes=sizes) for sizes in self._aligned_and_ragged())
        if name == f"{next(iter(sample.inputs))}.layout":
            yield from (replace(wish, settings=settings) for settings in self._by_dtype(numbers))
            yield from (replace(wish, sizes=sizes, is_needed=False) for sizes in self._long())

    def _of_values(self, name: str, kind: str, numbers: set[int], alike: list[str]) -> Iterator[Wish]:
        wish = Wish(self.terrain.plainest(numbers), values={name: kind})
        yield from (replace(wish, settings=settings) for settings in self._by_dtype(numbers))
        if name == alike[0]:
            yield from (replace(wish, sizes=sizes, is_needed=False) for sizes in self._long())
            yield replace(wish, values=dict.fromkeys(alike, kind))
        if kind == "tiny":
            yield replace(wish, variants=frozenset(range(1, variations.VARIANTS, 2)), fallback=wish)

    def _by_dtype(self, numbers: set[int]) -> Iterator[frozenset[int]]:
        return filter(None, (self.terrain.plainest(numbers.intersection(some)) for some in self._of_dtype))

    def _form(self, plan: Plan, name: str) -> object:
        tensor = _tensor(plan, name)
        return tensor and (len(tensor.shape or ()), tensor.dtype)

    def _bands(self, axis: Range, width: int) -> list[frozenset[int]]:
        """The sizes in each run of so many octaves."""
        octaves = [octave.sizes for octave in self.terrain.octaves[axis] if abs(octave.sizes[-1]) > USUAL]
        return [frozenset(itertools.chain(*octaves[i : i + width])) for i in range(0, len(octaves), width)]

    def _long(self) -> Iterator[dict[Range, frozenset[int]]]:
        for axis in self.ranges:
            if sizes := frozenset(size for size in self.terrain.menus[axis] if _LONG < size <= 16 * _LONG):
                yield {axis: sizes}

    def _few_rows(self) -> dict[Range, frozenset[int]]:
        """With fewer, a `far` stride is itself too long for 32 bits, and Triton widens it."""
        fit = {axis: [size for size in self.terrain.menus[axis] if 4 <= size <= _TILE] for axis in self.ranges}
        return {axis: frozenset(sizes) for axis, sizes in fit.items() if sizes}

    def _aligned_and_ragged(self) -> list[dict[Range, frozenset[int]]]:
        """For all the ranges at once."""
        menus = {axis: [size for size in self.terrain.menus[axis] if size >= USUAL] for axis in self.ranges}
        aligned = {axis: [size for size in sizes if alignment(size) >= _TILE] for axis, sizes in menus.items()}
        ragged = {axis: [size for size in sizes if size & axis.step] for axis, sizes in menus.items()}
        return [{axis: frozenset(sizes) for axis, sizes in each.items() if sizes} for each in (aligned, ragged)]


def _tensor(plan: Plan, axis: str) -> TensorPlan | None:
    return (plan.outputs | plan.inputs).get(axis.partition(".")[0])


def _forms(layout: str, rank: int) -> Iterable[frozenset[int]]:
    """The variants of a layout, in groups that give a tensor of this rank the same form."""
    shape, groups = (3,) * rank, dict[object, set[int]]()
    for variant in reversed(range(variations.VARIANTS)):  # an aligned pitch comes first, to meet aligned sizes
        form: object = variations.strides_of(layout, shape, variant)
        if layout == "offset":
            form = variations.offset_of(variant, 1)
        elif layout in ("far", "other_width"):
            form = layout == "far" and variations.far_dimension(shape, variant)
        groups.setdefault(form, set()).add(variant)
    return map(frozenset, groups.values())
