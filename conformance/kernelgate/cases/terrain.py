"""A domain as `generate: auto` sees it: the settings of its lists, and a menu of sizes for each range.

As in `sampling`, what this module chooses must never change.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from kernelgate.cases.domain import Domain
from kernelgate.cases.planner import Scope
from kernelgate.cases.sampling import Dice
from kernelgate.cases.tensors import is_true
from kernelgate.model.errors import SpecError
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Range, joined
from kernelgate.spec.expressions import Expression
from kernelgate.spec.plans import Plan

_MOST_SETTINGS = 1000
_NEARBY = 128  # steps, within which a size that `where` allows is looked for
_LIMIT_ON_COST = 2**18
ORDINARY = 64  # a size that a kernel seldom refuses


class Setting(NamedTuple):
    """A row of each of the domain's lists."""

    axes: Axes
    rows: tuple[str, ...]
    hindrances: int  # the reasons for which a kernel may leave it unjudged, whatever the sizes


class Octave(NamedTuple):
    """The sizes of one range that have the same number of bits. Each of these lists may be empty."""

    aligned: list[int]  # the most aligned, which as a rule is the power of two
    ragged: list[int]  # the least aligned
    multiples: list[int]  # of a large power of two, as 3072 is
    partly_aligned: list[int]  # for a vector load, but not for a tile
    first: list[int]  # just past the power of two
    last: list[int]  # just short of the next

    @property
    def sizes(self) -> list[int]:
        return sorted({size for some in self for size in some})


def hindrances(domain: Domain, axes: Axes) -> int:
    """How many features a case needs, and how many terms of a `may_reject`'s `when` it meets."""
    scope = Scope(axes, domain.params)
    return sum(_holds(term, scope, False) for term in domain.hindrances)


def _holds(condition: Expression, scope: Scope, if_unknown: bool) -> bool:
    try:
        return is_true(condition, scope)
    except SpecError:
        scope.pending.clear()
        return if_unknown


def alignment(size: int) -> int:
    """The greatest power of two that divides it."""
    return size & -size or 2**63


class Terrain:
    def __init__(self, domain: Domain, dice: Dice) -> None:
        self.domain, self.dice = domain, dice
        self._params = {name: value for name, value in domain.params.items() if name not in domain.names}
        self._conjuncts = [part for condition in domain.conditions for part in condition.conjuncts()]
        self.octaves = {axis: list(self._octaves(axis)) for axis in domain.ranges}
        self.menus = {axis: [size for octave in some for size in octave.sizes] for axis, some in self.octaves.items()}
        self.settings = list(self._settings())

    def plainest(self, among: Iterable[int] | None = None) -> frozenset[int]:
        """The numbers of those settings that a kernel is likeliest to take."""
        numbers = list(range(len(self.settings)) if among is None else among)
        least = min((self.settings[number].hindrances for number in numbers), default=0)
        return frozenset(number for number in numbers if self.settings[number].hindrances == least)

    def _settings(self) -> Iterator[Setting]:
        lists = self.domain.lists
        choices: Iterable[tuple[str, ...]] = itertools.product(*(axis.rows for axis in lists))
        if math.prod(len(axis.rows) for axis in lists) > _MOST_SETTINGS:
            first = tuple(next(iter(axis.rows)) for axis in lists)
            each_alone = [(*first[:i], row, *first[i + 1 :]) for i, axis in enumerate(lists) for row in axis.rows]
            drawn = [tuple(self.dice.pick(list(axis.rows)) for axis in lists) for _ in range(_MOST_SETTINGS)]
            choices = dict.fromkeys([*each_alone, *drawn])
        sizes = {axis.name: axis.at_least(ORDINARY) for axis in self.domain.ranges}
        for rows in choices:
            axes = joined(axis.rows[row] for axis, row in zip(lists, rows, strict=True))
            if self._may_hold(axes):
                yield Setting(axes, rows, hindrances(self.domain, axes | sizes) + len(variations.varied(axes)))

    @cached_property
    def _costs(self) -> list[Expression]:
        """What `where` keeps under a large number is the spec's own measure of a case, as of attention's scores."""
        found = []
        for lesser, greater in filter(None, (part.sides() for part in self._conjuncts)):
            with suppress(SpecError, TypeError):
                found += [lesser] if greater({}) >= _LIMIT_ON_COST else []
        return found

    def elements(self, axes: Axes, plan: Plan) -> int:
        """Of the largest tensor that a case may need, also inside its oracle."""
        return max(plan.most_elements, self.least_elements(axes))

    def least_elements(self, axes: Axes) -> int:
        """What can be told without a plan."""
        scope = Scope(axes, self._params)
        found = [math.prod(sorted(abs(axes[axis.name]) for axis in self.domain.ranges)[-2:])]
        with suppress(SpecError):  # another condition may rule the case out first
            found += [int(cost(scope)) for cost in self._costs]
        return max(found)

    def _may_hold(self, some_axes: Axes) -> bool:
        """False if these values alone break a condition."""
        scope = Scope(some_axes, self._params)
        return all(_holds(part, scope, True) for part in self._conjuncts)

    def _octaves(self, axis: Range) -> Iterator[Octave]:
        spans = [(0, 0), *((1 << bits, (2 << bits) - 1) for bits in range(54))]
        for low, high in sorted([*((-high, -low) for low, high in spans[1:]), *spans]):
            values = range(axis.at_least(low), min(high, axis.high) + 1, axis.step)
            if values and values[0] >= low and (octave := self._octave(axis, values)).sizes:
                yield octave

    def _octave(self, axis: Range, values: range) -> Octave:
        def near(wanted: Iterable[int], direction: int = 1) -> list[int]:
            starts = (values.index(axis.at_least(size)) for size in wanted if values[0] <= size <= values[-1])
            runs = (values[start::direction][:_NEARBY] for start in starts)
            found = (next((size for size in run if self._may_hold({axis.name: size})), None) for run in runs)
            return [size for size in found if size is not None]

        def odd_multiple(unit: int) -> int:
            return (self.dice.between(values[0], values[-1]) // unit | 1) * unit

        base, step = 1 << abs(values[0]).bit_length() >> 1, axis.step
        start, end = near([values[0]]), near([values[-1]], -1)
        first = near([start[0] + step]) if start == [base] else start
        multiples = near(base * quarters // 4 for quarters in (5, 6, 7) if base >= 16)
        partly = near(odd_multiple(unit) for unit in (2, 4, 8, 16, 32, 64) if step < unit < base // 4)
        between = near(odd_multiple(alignment(step)) for _ in range(4))
        sizes = sorted({*start, *end, *first, *multiples, *partly, *between})
        most, least = max(map(alignment, sizes), default=0), min(map(alignment, sizes), default=0)
        aligned = [size for size in sizes if alignment(size) == most]
        ragged = [size for size in sizes if alignment(size) == least < most]
        return Octave(aligned, ragged, multiples, partly, first, end)
