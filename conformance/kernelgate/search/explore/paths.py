"""The paths that a kernel takes, and the sizes at which it switches between them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kernelgate.model.verdict import Instruction, Verdict
from kernelgate.search.explore.candidates import Point
from kernelgate.spec.axes import Range

Mark = str | Instruction  # a device kernel's name, or a step of the wrapper
Path = frozenset[Mark]

_SCAN = 130  # values on each side, among which one that `where` allows is looked for


def path_of(verdict: Verdict) -> Path | None:
    """None if the kernel gave no answer."""
    return frozenset([*verdict.kernels, *verdict.trace.instructions]) if verdict.trace else None


class Side(NamedTuple):
    value: int
    point: Point
    path: Path


class Switch(NamedTuple):
    """Two cases that differ by one step of one axis, and take different paths."""

    axis: Range
    below: Side
    above: Side
    # If the path changes back at the next value, as for multiples of 8: the side that stands alone.
    alone: Side | None


class Switches:
    def __init__(self, probe: Callable[[Point], Path | None]) -> None:
        self.probe = probe
        self.found: dict[tuple[str, int, Path], Switch] = {}
        self._recurring: defaultdict[str, set[Mark]] = defaultdict(set)  # marks that come and go along each axis

    def along(self, point: Point, axis: Range, most: int) -> Iterator[Switch]:
        """Bisect while all other axes stay as in `point`, and no tensor has over `most` elements. Gives new ones."""
        if (start := axis.value_in(point.case.axes)) is None or start not in axis:
            return
        line = _Line(point, axis, max(most, point.plan.most_elements), self.probe)
        sides = [side for value in sorted({line.end(-1), start, line.end(1)}) if (side := line.side(value))]
        pending = list(itertools.pairwise(sides))
        while pending:
            below, above = pending.pop(0)
            if below.path ^ above.path <= self._recurring[str(axis)]:
                continue
            if (value := self._between(line, below.value, above.value)) is not None:
                if middle := line.side(value):
                    pending[:0] = [(below, middle), (middle, above)]
            elif (key := (str(axis), above.value, below.path ^ above.path)) not in self.found:
                self.found[key] = switch = Switch(axis, below, above, line.alone(below, above))
                if switch.alone:
                    self._recurring[str(axis)] |= below.path ^ above.path
                yield switch

    def _between(self, line: "_Line", low: int, high: int) -> int | None:
        """A switch that is known from another line is likely here too."""
        known = (side.value for s in self.found.values() if s.axis == line.axis for side in (s.below, s.above))
        value = next((value for value in known if low < value < high and line.point_at(value)), None)
        return line.allowed_near(_roundest(low, high), low, high) if value is None else value


class _Line:
    def __init__(self, point: Point, axis: Range, most: int, probe: Callable[[Point], Path | None]) -> None:
        self.point, self.axis, self.most, self.probe = point, axis, most, probe

    def point_at(self, value: int) -> Point | None:
        point = self.point.at(self.axis.moved(self.point.case.axes, value)) if value in self.axis else None
        return point if point and point.plan.most_elements <= self.most else None

    def side(self, value: int) -> Side | None:
        path = self.probe(point) if (point := self.point_at(value)) else None
        return None if path is None or not point else Side(value, point, path)

    def allowed_near(self, value: int, low: int, high: int) -> int | None:
        """Strictly between `low` and `high`."""
        value = self.axis.at_least(value)
        nearby = (value + sign * steps * self.axis.step for steps in range(_SCAN) for sign in (-1, 1))
        return next((other for other in nearby if low < other < high and self.point_at(other)), None)

    def end(self, direction: int) -> int:
        """A far value that is allowed, downwards for -1 and upwards for 1."""
        start = self.axis.value_in(self.point.case.axes) or 0
        value = self.axis.at_least(self.axis.high) if direction > 0 else self.axis.low
        while abs(value - start) > self.axis.step and not self.point_at(value):
            closer = self.axis.at_least((value + start) // 2)
            value = closer if closer != value else start
        return value if self.point_at(value) else start

    def alone(self, below: Side, above: Side) -> Side | None:
        changed = below.path ^ above.path
        for side, low, high in ((above, above.value, self.axis.high + 1), (below, self.axis.low - 1, below.value)):
            value = self.allowed_near(side.value, low, high)
            if value is not None and (beyond := self.side(value)) and changed <= side.path ^ beyond.path:
                return side
        return None


def _roundest(low: int, high: int) -> int:
    """Kernels switch at round numbers, and a round size keeps them on their aligned paths."""
    if high > 4 * low > 0:
        return 1 << ((low.bit_length() + high.bit_length() - 1) // 2)
    if low < 0 or high - low < 2:
        return (low + high) // 2
    shift = max((low ^ (high - 1)).bit_length() - 1, 0)
    return (high - 1) >> shift << shift
