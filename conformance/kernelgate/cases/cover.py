"""The cases of a grid with `generate: auto`: few and small ones that between them grant every wish.

As in `sampling`, what this module chooses must never change.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from kernelgate.cases import domain as domains
from kernelgate.cases import sampling
from kernelgate.cases.domain import Domain
from kernelgate.cases.planner import variant_of
from kernelgate.cases.sampling import Dice
from kernelgate.cases.terrain import Setting, Terrain, hindrances
from kernelgate.cases.wishes import USUAL, Wish, Wishes
from kernelgate.model.errors import SpecError
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Range, spelt
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Plan

# Elements. Wishes share a case up to the first. One that is not needed is dropped beyond the second.
_SMALL, _MODERATE, _LARGE = 2**16, 2**19, 2**20
_CORNER = 2**24  # elements, in all the cases in which two ranges are as large as they can be together
_AHEAD = 4  # bits, by which one range is longer than the other in a lopsided corner
# The most that an open size may be, in each attempt. The last ones meet a `where` that needs some size to be large.
_LIMITS = (300, 140, 70, 70, 35, 20, 20, 10, 10, 7, 5, 4, 3, 3, 2, 1, 1, *[math.inf] * 24, *[1] * 8)
_PATIENCE = 15  # attempts, after which any case that grants the wish will do
_MISFITS = 6  # wishes that a case turns out to have no room for, after which it takes no more
_TILE = 128
_DRAWS, _CHOICES = 40, 8  # of cases that grant a wish; and of those that fit, the ones that are compared
_OF_AN_OCTAVE = 12  # about as many sizes as its menu has
_FURTHER = ((2**20, 4), (2**19, 12), (2**18, 24))  # elements, and cases


class _Found(NamedTuple):
    axes: Axes
    plan: Plan
    further_hindrances: int  # which its sizes add to those of its setting
    elements: int

    @property
    def is_good(self) -> bool:
        return self.further_hindrances <= 0 and self.elements <= _SMALL

    @property
    def room(self) -> int:
        """The elements that it may have once it has taken on another wish."""
        return max(_SMALL, min(self.elements, _MODERATE))

    @property
    def cost(self) -> tuple[int, int]:
        return max(self.further_hindrances, 0), self.elements


@functools.lru_cache(64)
def cover(spec: Spec, implementation: str, grid: str) -> list[Axes]:
    """The cases suit the implementation's `where`, so that it does not thin them. It may leave none."""
    whole = domains.declared(spec, implementation, grid)
    where = spec.implementations[implementation].where
    if (cases := _Cover(whole.with_conditions(where)).cases()) or (where and _Cover(whole).cases()):
        return cases
    place = whole.conditions[-1].place if whole.conditions else spec.grid(grid).place()
    mend = "Give a range a `step`, list the values, or compute one axis from another under `params`"
    raise SpecError(place, f"no case for '{grid}' meets `where` and has at most {whole.most:,} elements. {mend}")


class _Cover:
    def __init__(self, domain: Domain) -> None:
        self.domain, self.dice = domain, Dice(domain.grid)
        self.terrain = Terrain(domain, self.dice)
        self._open_sizes = functools.cache(self._sizes_up_to)
        self._settings = functools.cache(self._settings_among)
        self._seen = _Combinations(domain)
        self._samples: dict[int, Plan] = {}
        self._sample_sizes: dict[int, int] = {}

    def cases(self) -> list[Axes]:
        """Plain cases come first, and small ones before large ones. But each feature is tried at once."""
        if not (self.terrain.settings and all(self.terrain.menus.values())):
            return []
        wishes = Wishes(self.terrain)
        self._samples = self._sampled(wishes)
        # Octaves get cases of their own, since other data could hide a fault at that size. So could another layout,
        # for which a kernel takes another path.
        plain = [*self._granted([*wishes.of_octaves(), *wishes.of_ends()]), *self._corners(wishes)]
        dense = [*wishes.of_variations(self._samples, "values"), *wishes.of_lists(), *wishes.of_sizes()]
        found = [
            *sorted(plain, key=lambda case: case.elements),
            *self._granted(dense),
            *self._granted([*wishes.of_variations(self._samples, "layout")]),
            *self._further(wishes),
            *self._corners_of_lists(wishes),
        ]
        # A kernel that has a feature under another name is an error of the spec, which should not take minutes to show.
        firsts = {name: case for case in reversed(found) for name in case.plan.features}
        found[1:1] = [firsts[name] for name in sorted(firsts)]
        return list({spelt(axes): axes for axes in map(self._as_required, found)}.values())

    def _granted(self, wishes: list[Wish]) -> Iterator[_Found]:
        """Each case begins with one wish, and takes on those of the others that fit."""
        pending = dict(enumerate(wishes))
        order = self.dice.shuffled([number for number, wish in pending.items() if not wish.is_degenerate])
        for number in range(len(wishes)):
            if not (wish := pending.pop(number, None)):
                continue
            while not (found := self._affordable(wish)) and wish.fallback:
                wish = wish.fallback
            if not found:
                continue
            misfits, order = 0, [other for other in order if other in pending]
            for other in order if not wish.is_degenerate else ():
                if not (both := wish.joined(pending[other])) or both.least_elements > found.room:
                    continue
                if better := found if self._grants(found, both) else self._better(both, found):
                    wish, found = both, better
                    del pending[other]
                elif (misfits := misfits + 1) == _MISFITS:
                    break
            yield self._richest(wish, found.room, found) or found

    def _affordable(self, wish: Wish) -> _Found | None:
        found = self._best(wish)
        most = math.inf if wish.is_needed else _LARGE + _LARGE // 8 if wish.is_worth_more else _MODERATE + _SMALL
        return found if found and found.elements <= most else None

    def _richest(self, wish: Wish, room: int, known: _Found | None = None) -> _Found | None:
        """Of some cases that grant the wish, the one with most new combinations, which are then noted."""
        drawn = filter(None, [self._drawn(wish, None) for _ in range(_DRAWS)])  # all of them, since each rolls the dice
        fitting = itertools.islice((pair for pair in drawn if self.terrain.least_elements(pair[0]) <= room), _CHOICES)
        scored = [(self._seen.new_in(axes | wish.layouts | wish.values), axes, setting) for axes, setting in fitting]
        best, least = known, self._seen.new_in(known.axes) if known else 0
        for score, axes, setting in sorted(scored, key=lambda item: -item[0]):
            found = self._completed(wish, axes, setting) if score > least else None
            if found and found.elements <= room and (not known or found.cost[0] <= known.cost[0]):
                best = found
                break
        if best:
            self._seen.add(best.axes)
        return best

    def _further(self, wishes: Wishes) -> Iterator[_Found]:
        """Cases that no wish asks for, in which listed values meet sizes that the small cases have no room for."""
        for room, count in _FURTHER:
            yield from filter(None, (self._richest(Wish(wishes.any), room) for _ in range(count)))

    def _grants(self, found: _Found, wish: Wish) -> bool:
        axes = found.axes
        return (
            found.further_hindrances <= 0
            and all(axes[axis.name] in sizes for axis, sizes in wish.sizes.items())
            and (wish.layouts | wish.values).items() <= axes.items()
            and variant_of(axes) in wish.variants
            and any(self.terrain.settings[number].axes.items() <= axes.items() for number in wish.settings)
        )

    def _better(self, wish: Wish, found: _Found) -> _Found | None:
        """A case for a joined wish, unless it would be larger or likelier to be refused."""
        if found.further_hindrances > 0:
            return None
        return self._first_within(found.room, wish, (70, 20, 7, USUAL))

    def _first_within(self, room: int, wish: Wish, limits: Iterable[int]) -> _Found | None:
        """With no further hindrance."""
        return next(filter(None, (self._attempt(wish, limit, below=(0, room + 1)) for limit in limits)), None)

    def _best(self, wish: Wish) -> _Found | None:
        best = None
        for count, limit in enumerate(_LIMITS):
            if best and (best.is_good or count >= _PATIENCE or (limit < USUAL and best.elements <= _MODERATE)):
                break
            best = self._attempt(wish, limit, below=best.cost if best else None) or best
        return best

    def _attempt(self, wish: Wish, limit: float, below: tuple[int, int] | None) -> _Found | None:
        """A case that costs less than `below`. Planning is slow, so a bound on the cost rules most out before it."""
        if not (drawn := self._drawn(wish, limit)):
            return None
        axes, setting = drawn[0] | wish.layouts | wish.values, drawn[1]
        if below and (max(self._further_hindrances(axes, setting), 0), self.terrain.least_elements(axes)) >= below:
            return None
        found = self._completed(wish, *drawn)
        return found if found and (not below or found.cost < below) else None

    def _drawn(self, wish: Wish, limit: float | None) -> tuple[Axes, Setting] | None:
        """`limit` is for the open sizes, and None draws one for each. With a low one, the setting is a small one."""
        numbers = self._settings(wish.settings, limit is not None and limit <= USUAL)
        for _ in range(4 * variations.VARIANTS):
            axes = dict((setting := self.terrain.settings[self.dice.pick(numbers)]).axes)
            for axis in self.domain.ranges:
                sizes = self._open_sizes(axis, wish.sizes.get(axis), limit or 4 << self.dice.between(0, 16))
                axes[axis.name] = self.dice.pick(sizes if limit else sizes[-_OF_AN_OCTAVE:])
            if len(wish.variants) == variations.VARIANTS or variant_of(axes) in wish.variants:
                return axes, setting
        return None

    def _completed(self, wish: Wish, axes: Axes, setting: Setting) -> _Found | None:
        """With the wish's layouts and values. None if the domain has no such case."""
        if not (found := self._at(axes, setting)) or not (kinds := wish.layouts | wish.values):
            return found
        options = sampling.options(self.domain, found.plan)
        if any(kind not in options.get(name, ()) for name, kind in kinds.items()):
            return None
        return self._at(axes | kinds, setting)

    def _settings_among(self, numbers: frozenset[int], smallest: bool) -> list[int]:
        sizes = {number: self._sample_sizes[number] for number in numbers & self._sample_sizes.keys()}
        least = min(sizes.values(), default=0)
        return sorted(number for number in numbers if not (smallest and sizes) or sizes.get(number) == least)

    def _sizes_up_to(self, axis: Range, wanted: frozenset[int] | None, limit: float) -> list[int]:
        """If none is that small, those of the least octave."""
        sizes = sorted(wanted or self.terrain.menus[axis], key=abs)
        if not wanted:
            sizes = [size for size in sizes if abs(size) >= min(USUAL, limit)] or sizes[-1:]
        return [size for size in sizes if abs(size) <= max(limit, 2 * abs(sizes[0]) - 1)]

    def _at(self, axes: Axes, setting: Setting) -> _Found | None:
        axes = {name: axes[name] for name in self.domain.names} | axes
        if not (plan := self.domain.plan(axes)):
            return None
        return _Found(axes, plan, self._further_hindrances(axes, setting), self.terrain.elements(axes, plan))

    def _further_hindrances(self, axes: Axes, setting: Setting) -> int:
        varied = variations.varied({name: axes[name] for name in self.domain.names})
        return hindrances(self.domain, axes) + len(varied) - setting.hindrances

    def _sampled(self, wishes: Wishes) -> dict[int, Plan]:
        """A small case of each setting, which tells what tensors it has."""
        small = {axis.name: self._open_sizes(axis, None, USUAL)[0] for axis in self.domain.ranges}
        drawn = filter(None, [self._best(Wish(settings)) for settings in (*wishes.rows, wishes.any)])
        shapes = [small, *({axis.name: case.axes[axis.name] for axis in self.domain.ranges} for case in drawn)]
        samples = {}
        for number, setting in enumerate(self.terrain.settings):
            plans = (self.domain.plan(shape | setting.axes) for shape in shapes)
            if plan := next(filter(None, plans), None):
                samples[number] = plan
                self._sample_sizes[number] = self.terrain.elements(plan.values, plan)
        self._settings.cache_clear()
        return samples

    def _corners(self, wishes: Wishes) -> Iterator[_Found]:
        """Each pair of ranges large together; and all of them, in each dtype."""
        pairs = list(itertools.combinations(wishes.ranges, 2))
        for pair in pairs:
            yield from self._grown(wishes.plain, dict.fromkeys(pair, 0), _CORNER // len(pairs))
        for settings in map(self.terrain.plainest, wishes.dtypes) if pairs else ():
            yield from self._grown(settings, dict.fromkeys(wishes.ranges, 0), _LARGE, unit=_TILE)

    def _corners_of_lists(self, wishes: Wishes) -> Iterator[_Found]:
        """Each listed value with all the ranges large, and with each one long or 1. Then each pair, one far ahead."""
        settings = list(self._with_every_row(wishes))
        for number in settings:
            yield from self._grown([number], dict.fromkeys(wishes.ranges, 0), 2 * _LARGE)
            for axis in wishes.ranges:
                yield from self._grown([number], {axis: 0}, 2 * _LARGE, limits=(USUAL, USUAL, 1, 1))
                if 1 in axis:  # such as one token, for which a kernel has a path of its own
                    yield from filter(
                        None, [self._richest(Wish(frozenset([number]), {axis: frozenset([1])}), 2 * _SMALL)]
                    )
        for (a, b), number in zip(itertools.permutations(wishes.ranges, 2), itertools.cycle(settings)):
            yield from self._grown([number], {a: _AHEAD, b: 0}, 2 * _LARGE)

    def _with_every_row(self, wishes: Wishes) -> Iterator[int]:
        """A few settings that between them have each row of each list."""
        missing, numbers = list(wishes.rows), self.dice.shuffled(list(self._samples))
        while missing and numbers:
            best = max(numbers, key=lambda number: sum(number in settings for settings in missing))
            if not any(best in settings for settings in missing):
                return
            missing = [settings for settings in missing if best not in settings]
            yield best
        yield from numbers[:1] if not wishes.rows else ()

    def _grown(
        self,
        settings: Iterable[int],
        leads: Mapping[Range, int],
        most: int,
        unit: int = 0,
        limits: tuple[int, ...] = (20, 7, 3, 3, 3, 1, 1, 1),
    ) -> Iterator[_Found]:
        """The case in which these ranges have grown in step as far as they can. Each is ahead by so many bits.

        Their sizes are multiples of `unit`, or with no unit ragged, where the menus allow.
        """

        def size(axis: Range, target: int) -> int:
            menu = self.terrain.menus[axis]
            within = menu[: max(bisect.bisect_right(menu, target), 1)]
            near = [size for size in within if 2 * size > within[-1]] or within
            fit = (size for size in reversed(near) if (not size % unit if unit else size & axis.step))
            return next(fit, within[-1])

        def at(target: int) -> _Found | None:
            sizes = {axis: frozenset([size(axis, target << lead)]) for axis, lead in leads.items()}
            return self._first_within(most, Wish(frozenset(settings), sizes), limits)

        top = max((axis.high for axis in leads), default=0).bit_length()
        targets = (halves << bits >> 1 for bits in range(top, 0, -1) for halves in (3, 2))
        yield from itertools.islice(filter(None, (at(target + 1) or at(target - 1) for target in targets)), 1)

    def _as_required(self, found: _Found) -> Axes:
        """With a layout or values from the domain's list, if that leaves out `dense` or `normal`."""
        axes = found.axes
        for what in variations.KINDS:
            if sampling.is_required(self.domain, what) and not any(name.endswith(f".{what}") for name in axes):
                options = sampling.options(self.domain, found.plan)
                axes = axes | sampling.vary(self.domain, found.plan, options, self.dice, what)
        return axes


class _Combinations:
    """The pairs and triples of traits that the cases so far have had. A case that adds most is preferred.

    A fault often needs several things at once, such as a feature, a dtype and long rows.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self._seen: set[Hashable] = set()

    def add(self, axes: Axes) -> None:
        self._seen |= self._of(axes)

    def new_in(self, axes: Axes) -> int:
        return len(self._of(axes) - self._seen)

    def _of(self, axes: Axes) -> set[Hashable]:
        listed: list[Hashable] = [(axis.names, repr([axes[name] for name in axis.names])) for axis in self.domain.lists]
        listed += variations.varied(axes).items()
        sizes = {axis.name: abs(axes[axis.name]) for axis in self.domain.ranges}
        octaves = [(name, size.bit_length(), size % 8 == 0) for name, size in sizes.items()]
        # Most thresholds ask for a size to be large, so a size stands for all the bands below it too.
        reaches = [
            [(name, bits) for bits in range(4, size.bit_length(), 2)] or [(name, size)] for name, size in sizes.items()
        ]
        both = [pair for a, b in itertools.combinations(reaches, 2) for pair in itertools.product(a[-2:], b[-2:])]
        pairs = list(itertools.combinations(listed, 2))
        return {
            *pairs,
            *itertools.combinations(listed, 3),
            *itertools.product(listed, octaves),
            *itertools.product(listed, both),
            *itertools.product(pairs, (reach for some in reaches for reach in some[-2:])),
            *itertools.combinations(octaves, 2),
        }
