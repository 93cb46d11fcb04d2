"""What `generate: auto` must cover. A wish says what some case should have, and leaves the rest open.

As in `sampling`, what this module chooses must never change.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from kernelgate.cases import sampling
from kernelgate.cases.terrain import Terrain, alignment
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Range
from kernelgate.spec.plans import Plan
from kernelgate.spec.vocabulary import DTYPES

USUAL = 3  # a smaller size hides faults along other axes: with one key, attention ignores its queries
_LONG = 1024
_TILE = 16
_ROWS_OF_A_MIXTURE = 10


@dataclass(frozen=True)
class Wish:
    settings: frozenset[int]  # of the terrain's, those that will do
    sizes: Mapping[Range, frozenset[int]] = field(default_factory=dict)  # likewise, for some of the ranges
    layouts: Axes = field(default_factory=dict)
    values: Axes = field(default_factory=dict)
    variants: frozenset[int] = frozenset(range(variations.VARIANTS))
    is_needed: bool = True  # even if it takes a large case
    is_worth_more: bool = False  # if it is not needed, than others that are not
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
        self.any = frozenset(range(len(terrain.settings)))
        self.rows = [*map(frozenset, having.values())]  # the settings with each row of each list
        self.dtypes = [*map(frozenset, of_dtype.values())] or [self.any]

    def of_octaves(self) -> Iterator[Wish]:
        """For each dtype, an aligned and a ragged size in each octave of each range."""
        for every in self.dtypes:
            plain = self.terrain.plainest(every)
            yield Wish(plain, fallback=Wish(every))
            for axis in self.ranges:
                for octave in self.terrain.octaves[axis]:
                    anywhere = {axis: frozenset(octave.sizes)}
                    for sizes in filter(None, (octave.aligned, octave.ragged)):
                        wanted = {axis: frozenset(sizes)}
                        in_any_setting = Wish(every, wanted, fallback=Wish(every, anywhere))
                        yield Wish(plain, wanted, fallback=Wish(plain, anywhere, fallback=in_any_setting))

    def of_ends(self) -> Iterator[Wish]:
        """Each range at its greatest; all least; and one least beside another in each band."""
        least = {axis: frozenset([next(size for size in self.terrain.menus[axis] if size)]) for axis in self.ranges}
        for axis in self.ranges:
            yield Wish(self.plain, self._greatest(axis), fallback=Wish(self.any, self._greatest(axis)))
        yield Wish(self.plain, least)
        for short, long in itertools.permutations(self.ranges, 2):
            for sizes in self._bands(long, 2 * (len(self.ranges) - 1))[1:]:
                yield Wish(self.plain, {short: least[short], long: sizes}, is_needed=False)

    def of_sizes(self) -> Iterator[Wish]:
        """Other kinds of size in each octave, and each pair of ranges in each pair of bands."""
        for axis in self.ranges:
            for octave in self.terrain.octaves[axis]:
                for sizes in filter(None, (octave.multiples, octave.partly_aligned, octave.first, octave.last)):
                    if max(map(abs, sizes)) >= USUAL:
                        wish = Wish(self.any, {axis: frozenset(sizes)}, is_needed=False)
                        is_of_a_model = sizes is octave.multiples and _LONG <= max(sizes) <= 16 * _LONG
                        yield from self._beside(wish, self.dtypes) if is_of_a_model else [wish]
        for a, b in itertools.combinations(self.ranges, 2):
            for of_a, of_b in itertools.product(self._bands(a, 2), self._bands(b, 2)):
                yield Wish(self.any, {a: of_a, b: of_b}, is_needed=False)

    def of_lists(self) -> Iterator[Wish]:
        """Each listed value: alone, with each other one, at the ends of each range, and in each of its bands."""
        yield from (Wish(self.terrain.plainest(settings)) for settings in self.rows)
        yield from (Wish(a & b) for a, b in itertools.combinations(self.rows, 2) if a & b)
        for settings, axis in itertools.product(self.rows, self.ranges):
            for sizes in self._bands(axis, 2):
                yield Wish(settings, {axis: sizes}, is_needed=False)
            yield Wish(settings, self._greatest(axis), is_needed=False)
            if 0 in axis and self.plain.isdisjoint(settings):
                yield Wish(self.terrain.plainest(settings), {axis: frozenset([0])})
        for axis in self.ranges:  # a vector path has launch limits of its own
            others = {other: frozenset([other.at_least(_TILE)]) for other in self.ranges if other is not axis}
            yield Wish(self.plain, others | self._greatest(axis), is_needed=False, is_worth_more=True)

    def of_variations(self, samples: Mapping[int, Plan], what: str) -> Iterator[Wish]:
        """Of each "layout", or each kind of "values". `samples` has a small case for each of some settings."""
        options = {number: sampling.options(self.domain, plan) for number, plan in samples.items()}
        forms = {number: _ranks_and_dtypes(plan) for number, plan in samples.items()}
        pairs = ((name, kind) for some in options.values() for name, kinds in some.items() for kind in kinds)
        for name, kind in dict.fromkeys(pair for pair in pairs if pair[0].endswith(what)):
            fit = [number for number, some in options.items() if kind in some.get(name, ())]
            form_in = {number: some.get(name.partition(".")[0]) for number, some in forms.items()}
            fit_forms = {form_in[number] for number in fit}
            settings = frozenset(number for number, form in form_in.items() if form in fit_forms)
            sample = samples[fit[0]]
            inputs = [other for other, kinds in options[fit[0]].items() if kind in kinds and _is_input(sample, other)]
            if what == "layout":
                yield from self._of_layout(Wish(settings, layouts={name: kind}), sample, inputs)
            else:
                alike = sampling.of_one_shape(sample, inputs, name)
                yield from self._of_values(Wish(settings, values={name: kind}), alike, name == inputs[0])

    def _of_layout(self, wish: Wish, sample: Plan, inputs: list[str]) -> Iterator[Wish]:
        """`inputs` are the axes of those that can have this layout. Most kernels take no buffer for an output."""
        [(name, kind)] = wish.layouts.items()
        rank = len(sample.shapes.get(name.partition(".")[0], ()))
        in_turn = itertools.cycle([self._few_rows()] if kind == "far" else self._aligned_and_ragged())
        forms = list(_forms(kind, rank))
        for variants, sizes in zip(forms if name in inputs else forms[:2], in_turn, strict=False):
            yield replace(wish, variants=variants, sizes=sizes, fallback=wish)
        if name not in inputs:
            return
        # A path that ignores strides may be taken only for one dtype, one feature, or long rows.
        is_main = rank > 1 or kind == "other_width"
        yield from self._beside(wish, self.rows if is_main else self.dtypes)
        if is_main and kind == "sliced":  # a matrix-vector path, or that for one token
            yield from (replace(wish, sizes={axis: frozenset([1])}) for axis in self.ranges[:1] if 1 in axis)
        yield from (self._as_long_as_is_cheap(wish, axis) for axis in self.ranges)
        if name == inputs[0] and len(inputs) > 1 and kind != "other_width":
            yield replace(wish, layouts=dict.fromkeys(inputs, kind), sizes=next(in_turn), is_needed=False)

    def _of_values(self, wish: Wish, alike: list[str], is_first: bool) -> Iterator[Wish]:
        """`alike` are the axes of the inputs that have this one's shape."""
        [(name, kind)] = wish.values.items()
        together = replace(wish, values=dict.fromkeys(alike, kind))
        if kind not in variations.MIXTURES:
            yield from self._beside(wish, self.dtypes) if is_first else [wish]
            yield from [together] if name == alike[0] and len(alike) > 1 and kind == "masked" else []
            if kind == "tiny":
                yield replace(wish, variants=frozenset(range(1, variations.VARIANTS, 2)), fallback=wish)
        elif name == alike[0]:
            yield from self._beside(together, self.rows if is_first else self.dtypes)
            for axis in self.ranges:
                yield from self._of_mixture(together, axis, is_first)

    def _of_mixture(self, wish: Wish, axis: Range, is_first: bool) -> Iterator[Wish]:
        """In each octave, with room for a row of each kind. While that is cheap, for each dtype too."""
        least = _ROWS_OF_A_MIXTURE // (3 if wish.is_not_finite else 1)
        room = {
            other: frozenset(size for size in self.terrain.menus[other] if size >= min(least, other.high))
            for other in self.ranges
            if other is not axis
        }
        room = {other: sizes for other, sizes in room.items() if sizes}  # a `where` may leave a range none so long
        for sizes in self._bands(axis, 1 if is_first else 3):
            if max(sizes) >= _TILE:
                # A power of two may go with the octave below, as in `n <= 4096`.
                inside = {axis: frozenset(size for size in sizes if size.bit_count() > 1) or sizes}
                anyhow = replace(wish, sizes=inside, is_needed=False, is_worth_more=is_first and not wish.is_not_finite)
                roomy = replace(anyhow, sizes=room | inside, is_worth_more=False, fallback=anyhow)
                yield from (
                    self._beside(roomy, self.dtypes) if is_first and 4 * _TILE <= min(sizes) <= 8 * _LONG else [roomy]
                )

    def _beside(self, wish: Wish, groups: list[frozenset[int]]) -> Iterator[Wish]:
        return (replace(wish, settings=wish.settings & group) for group in groups if wish.settings & group)

    def _greatest(self, axis: Range) -> dict[Range, frozenset[int]]:
        return {axis: frozenset(self.terrain.menus[axis][-1:])}

    def _bands(self, axis: Range, width: int) -> list[frozenset[int]]:
        """The sizes in each run of so many octaves."""
        octaves = [octave.sizes for octave in self.terrain.octaves[axis] if abs(octave.sizes[-1]) > USUAL]
        return [frozenset(itertools.chain(*octaves[i : i + width])) for i in range(0, len(octaves), width)]

    def _as_long_as_is_cheap(self, wish: Wish, axis: Range) -> Wish:
        """Up to some thousands."""
        found = None
        for sizes in (sizes for sizes in self._bands(axis, 1) if min(sizes) <= 4 * _LONG):
            found = replace(wish, sizes={axis: sizes}, is_needed=False, fallback=found)
        return found or wish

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


def _ranks_and_dtypes(plan: Plan) -> dict[str, tuple[int, str | None]]:
    return {name: (len(tensor.shape or ()), tensor.dtype) for name, tensor in plan.tensors.items()}


def _is_input(plan: Plan, axis: str) -> bool:
    return axis.partition(".")[0] in plan.inputs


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
