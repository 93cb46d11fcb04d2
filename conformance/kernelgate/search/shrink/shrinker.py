"""Rerun a kernel on ever simpler cases, for as long as they fail in the same way."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from kernelgate.cases.domain import Domain
from kernelgate.cases.expansion import Case
from kernelgate.model.errors import SpecError
from kernelgate.model.verdict import Verdict
from kernelgate.search.shrink.search import Search
from kernelgate.search.shrink.space import Space, with_axes
from kernelgate.spec import variations
from kernelgate.worker.runner import Result, Runner


class Spent(Exception):
    """The limit on runs or on time is reached."""


@dataclass
class Shrinker:
    runner: Runner
    best: Result  # the simplest failure so far
    domain: Domain
    is_same_failure: Callable[[Verdict], bool]
    most_runs: int
    deadline: float = math.inf  # by the monotonic clock
    on_progress: Callable[[Case], None] = lambda _: None
    runs: int = field(default=0, init=False)

    def run(self) -> None:
        """Raises Spent. A layout may matter only at some sizes, so layouts are tried both first and last."""
        self._drop_variations()
        space = Space(self.best.case, self.domain)
        Search(space.start, space.steps, space.allows, lambda point: self._take(space.at(point))).run()
        if self.best.case.axes != space.case.axes:
            self._drop_variations()

    def _drop_variations(self) -> None:
        for name in variations.varied(self.best.case.axes):
            case = with_axes(self.best.case, self.best.case.axes | {name: variations.default_of(name)})
            if self.domain.plan_if_sound(case.axes):
                self._take(case)

    def _take(self, case: Case) -> bool:
        """A failure counts only if it shows in a fresh process too, as it must when its row is run alone."""
        if self.runs == self.most_runs or time.monotonic() > self.deadline:
            raise Spent
        self.runs += 1
        after = tuple(self._following(earlier, case) for earlier in self.best.after)
        try:
            if not after and self.runner.supervisor.is_warm and not self.is_same_failure(self.runner.run(case)):
                return False
            verdict = self.runner.run_after(after, case)
        except SpecError:  # an earlier case could not follow
            return False
        if not self.is_same_failure(verdict):
            return False
        if after and self.runner.run_after((), case).failures:
            after = ()
        self.best = Result(case, replace(verdict, after=tuple(earlier.id for earlier in after)), after)
        self.on_progress(case)
        return True

    def _following(self, earlier: Case, case: Case) -> Case:
        """An earlier case, changed as the failing one is wherever the two agreed: they may share a cache's key."""
        old = self.best.case.axes
        agreed = [name for name, value in earlier.axes.items() if name in old and old[name] == value]
        changes = {name: case.axes[name] if name in case.axes else variations.default_of(name) for name in agreed}
        return with_axes(earlier, earlier.axes | changes)
