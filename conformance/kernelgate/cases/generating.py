"""The cases of a grid with `generate: N`. As in `sampling`, what this module chooses must never change."""

import itertools
from collections.abc import Iterator

from kernelgate.cases import sampling
from kernelgate.cases.domain import Domain
from kernelgate.cases.sampling import Dice
from kernelgate.model.errors import SpecError, counted
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, spelt
from kernelgate.spec.plans import Plan

_FIRST_DRAWS, _DRAWS_FOR_EACH = 3000, 300  # allowed at the start, and for each case that is found
_CANDIDATES = 8  # of layouts and values for one shape, of which the one with most new pairs is taken
_PAIRED = 1000  # cases, after which few pairs are left


def generate(domain: Domain, count: int) -> list[Axes]:
    """A larger count gives the same cases, and then more."""
    return list(itertools.islice(_Generator(domain, count).cases(), count))


class _Generator:
    def __init__(self, domain: Domain, count: int) -> None:
        self.domain, self.count, self.dice = domain, count, Dice(domain.grid)
        self.ids: set[str] = set()
        self.pairs: set[tuple[str, str]] = set()
        self.draws = self.allowed = 0

    def cases(self) -> Iterator[Axes]:
        """Corners take turns with drawn cases, so that a small count has both."""
        corners = sampling.corners(self.domain, self.dice, self.domain.plan)
        for turn in itertools.count():
            corner = next(corners, None) if turn % 2 == 0 else None
            axes, plan = (corner, self.domain.plan(corner)) if corner else self._draw()
            assert plan
            # A kernel may refuse a layout, and then the shape is not tested. So many cases stay dense.
            wanted = [] if corner or turn % 8 == 3 else ["values"] if turn % 8 == 7 else ["layout", "values"]
            axes = self._varied(axes, plan, wanted)
            if (identifier := spelt(axes)) not in self.ids and self.domain.plan(axes):
                self.ids.add(identifier)
                yield axes

    def _draw(self) -> tuple[Axes, Plan]:
        while self.draws < _FIRST_DRAWS + _DRAWS_FOR_EACH * len(self.ids):
            self.draws += 1
            if plan := self.domain.plan(axes := sampling.draw(self.domain, self.dice)):
                self.allowed += 1
                return axes, plan
        raise self._too_few()

    def _varied(self, axes: Axes, plan: Plan, wanted: list[str]) -> Axes:
        domain, choices = self.domain, sampling.options(self.domain, plan, is_complete=False)
        candidates = []
        for _ in range(_CANDIDATES if len(self.ids) < _PAIRED else 1):
            candidate = dict(axes)
            for what in variations.KINDS:
                if what in wanted or sampling.is_required(domain, what):
                    candidate |= sampling.vary(domain, plan, choices, self.dice, what)
            candidates.append(candidate)
        best = max(candidates, key=lambda candidate: len(self._pairs_in(candidate) - self.pairs))
        self.pairs |= self._pairs_in(best)
        return best

    def _pairs_in(self, axes: Axes) -> set[tuple[str, str]]:
        """Of a layout or a kind of values, with another or with a class of sizes."""
        changed = variations.varied(axes)
        # Only one tensor of several counts, or varying them all would always win.
        kinds = {name.partition(".")[2]: f"{name}={kind}" for name, kind in changed.items()}
        own = [kinds.get(what, what) for what in variations.KINDS]
        others = [f"{name}={axes[name]}" for listed in self.domain.lists for name in listed.names]
        for axis in self.domain.ranges:
            size = axis.value_in(axes) or 0
            others.append(f"{axis} {'empty' if not size else size.bit_length() // 4} {size % 8 == 0}")
        return {(own[0], own[1]), *itertools.product(own, others)}

    def _too_few(self) -> SpecError:
        domain, grid = self.domain, self.domain.spec.grids[self.domain.grid]
        if self.allowed * 20 > self.draws:
            cause = f"the domain gives only {counted(len(self.ids))}, not {self.count:,}; lower `generate`, or widen it"
            return SpecError(grid.place("generate"), cause)
        kept = f"{self.allowed:,} of {self.draws:,} draws"
        if not domain.conditions:
            cause = f"only {kept} have no tensor of over {domain.most:,} elements; give the grid `large: true`"
            return SpecError(grid.place("generate"), cause)
        mend = "Give a range a `step`, list the values, or compute one axis from another under `params`"
        cause = f"`where` leaves the domain nearly empty: it keeps {kept}, too few for '{domain.grid}'. {mend}"
        return SpecError(domain.conditions[-1].place, cause)
