"""Make whole numbers as small as a costly test allows. Faults are not monotonic, so bisection alone will not do."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

Point = tuple[int, ...]
_SCANNED = 64  # allowed values of one number that the last pass tries in full
_REACH = 4096  # steps within which the next allowed value is looked for


class Search:
    def __init__(
        self, start: Point, steps: Sequence[int], allowed: Callable[[Point], bool], fails: Callable[[Point], bool]
    ) -> None:
        """Each number stays a multiple of its step. `allowed` is cheap, and `fails` is asked once for a point."""
        self.best, self.steps, self.allowed, self.fails = start, steps, allowed, fails
        self.tried = {start}

    def run(self) -> Point:
        """Until no move helps. The costlier moves come only when the cheaper are spent."""
        indices = range(len(self.best))
        while any([self._leap(i) for i in indices]) or self._together() or any(map(self._scan, indices)):  # noqa: C419
            pass
        return self.best

    def _take(self, point: Point) -> bool:
        if point in self.tried or not self.allowed(point):
            return False
        self.tried.add(point)
        if found := self.fails(point):
            self.best = point
        return found

    def _with(self, changes: dict[int, int]) -> Point:
        return tuple(changes.get(i, value) for i, value in enumerate(self.best))

    def _values(self, i: int, least: int) -> Iterator[int]:
        """The allowed values of one number, from `least` up to its present one."""
        step = self.steps[i]
        values = range(-(-least // step) * step, self.best[i], step)[:_REACH]
        return (value for value in values if self.allowed(self._with({i: value})))

    def _take_from(self, i: int, least: int) -> bool:
        return any(self._take(self._with({i: value})) for value in itertools.islice(self._values(i, least), 1))

    def _leap(self, i: int) -> bool:
        """Small values, those at and just past a tile's size, and those that keep a remainder. Then bisect."""
        start = self.best[i]
        powers = [1 << shift for shift in range(start.bit_length())]
        marks = {*itertools.islice(self._values(i, 0), 3), *powers, *(power + 1 for power in powers)}
        any(self._take_from(i, mark) for mark in sorted(marks | {start % power for power in powers}))
        for power in reversed(powers):
            while self.best[i] >= power >= self.steps[i] and self._take_from(i, self.best[i] - power):
                pass
        return self.best[i] < start

    def _together(self) -> bool:
        """For numbers that are tied, as a size is to its padded size: lower two at once, or all."""
        movable = [i for i, value in enumerate(self.best) if value > 0]
        groups: list[tuple[int, ...]] = list(itertools.combinations(movable, 2))
        if len(movable) > 2:
            groups.append(tuple(movable))
        for group in groups:
            step, least = math.lcm(*(self.steps[i] for i in group)), min(self.best[i] for i in group)
            cuts = [least // step * step, least // step * step - step]
            cuts += [step << shift for shift in reversed(range((least // step).bit_length()))]
            moves = [{i: self.best[i] // factor for i in group} for factor in (2, 3)]
            moves += [{i: self.best[i] - cut for i in group} for cut in cuts if cut > 0]
            whole = (move for move in moves if all(value % self.steps[i] == 0 for i, value in move.items()))
            if any(self._take(self._with(move)) for move in whole):
                return True
        return False

    def _scan(self, i: int) -> bool:
        return any(self._take(self._with({i: value})) for value in itertools.islice(self._values(i, 0), _SCANNED))
