"""The pairs and triples of traits that the cases so far have had. `generate: auto` prefers a case that adds most.

A fault often needs several things at once, such as a feature, a dtype and long rows. As in `sampling`, what this module
chooses must never change.
"""

import itertools
from collections.abc import Hashable

from kernelgate.cases.domain import Domain
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes


class Combinations:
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
