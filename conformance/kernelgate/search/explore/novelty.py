"""Choose, among random cases, the one least like those judged so far.

A fault inside a device kernel takes no path of its own, so only an even cover of sizes and their combinations finds it.
"""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable

from kernelgate.search.explore.candidates import Point


class Novelty:
    def __init__(self) -> None:
        self._seen: Counter[Hashable] = Counter()

    def add(self, point: Point) -> None:
        self._seen.update(_traits(point))

    def newest(self, points: Iterable[Point]) -> Point | None:
        def score(point: Point) -> float:
            return sum(weight / (1 + self._seen[trait]) ** 2 for trait, weight in _weighted(point))

        return max(points, key=score, default=None)


def _traits(point: Point) -> list[Hashable]:
    return [trait for trait, _ in _weighted(point)]


def _weighted(point: Point) -> list[tuple[Hashable, int]]:
    """Each size to within a quarter of an octave; and every pair of rough sizes, alignments and other values."""
    ranged = {axis.name for axis in point.domain.ranges}
    rough: list[Hashable] = [(name, repr(value)) for name, value in point.case.axes.items() if name not in ranged]
    fine: list[Hashable] = []
    for axis in point.domain.ranges:
        size = abs(axis.value_in(point.case.axes) or 0)
        bits, alignment = size.bit_length(), min((size & -size).bit_length(), 8)
        rough += [(str(axis), "bits", bits // 2), (str(axis), "alignment", (alignment + 1) // 3)]
        fine.append((str(axis), bits, size >> max(bits - 3, 0)))
    return [*((trait, len(rough)) for trait in fine), *((pair, 1) for pair in itertools.combinations(rough, 2))]
