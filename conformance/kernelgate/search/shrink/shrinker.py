"""Rerun a kernel on ever simpler cases, for as long as they fail in the same way."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kernelgate.cases.domain import Domain
from kernelgate.cases.expansion import Case
from kernelgate.model.configs import Status, having
from kernelgate.model.errors import SpecError
from kernelgate.model.verdict import Verdict
from kernelgate.search.shrink.search import Search
from kernelgate.search.shrink.space import Space, with_axes
from kernelgate.spec import variations
from kernelgate.worker.runner import Result, Runner


class Spent(Exception):
    """The limit on runs or on time is reached."""


def pins_for(verdict: Verdict, check: str | None = None) -> tuple[str, ...]:
    """The configs to hold a tuner to while a case shrinks, since a smaller case might start with another."""
    finding = verdict.first_finding(check)
    return verdict.config if having(verdict.configs, Status.DEFERRED) and finding and finding.check != "configs" else ()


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
    _confirms_each_step: bool = field(default=False, init=False)

    def run(self) -> None:
        """Raises Spent. The result must fail in a fresh process too, as it will when its row is run alone.

        A fresh process takes seconds on a GPU. So only the last step is confirmed, unless that shows a need for more.
        """
        start, self._confirms_each_step = self.best, bool(self.best.after)
        with self.runner.narrator.about("shrinking"):
            try:
                self._search()
            except Spent:
                self._confirm_last_step(start)
                raise
            if not self._confirm_last_step(start):
                self._confirms_each_step = True
                self._search()

    def _confirm_last_step(self, start: Result) -> bool:
        """Goes back to the start if it does not hold."""
        if self.best is start or self._confirms_each_step:
            return True
        self.best = self.runner.reproduce(self.best.case, (), self.is_same_failure) or start
        return self.best is not start

    def _search(self) -> None:
        """A layout may matter only at some sizes, so layouts are tried both first and last."""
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
        if self.runs == self.most_runs or time.monotonic() > self.deadline:
            raise Spent
        self.runs += 1
        after = tuple(self._following(earlier, case) for earlier in self.best.after)
        try:
            result = None if after else Result(case, self.runner.run(case))
            if not result or (self._confirms_each_step and self.is_same_failure(result.verdict)):
                result = self.runner.reproduce(case, after, self.is_same_failure)
        except SpecError:  # an earlier case could not follow
            return False
        if not (result and self.is_same_failure(result.verdict)):
            return False
        self.best = result
        self.on_progress(case)
        return True

    def _following(self, earlier: Case, case: Case) -> Case:
        """An earlier case, changed as the failing one is wherever the two agreed: they may share a cache's key."""
        old = self.best.case.axes
        agreed = [name for name, value in earlier.axes.items() if name in old and old[name] == value]
        changes = {name: case.axes[name] if name in case.axes else variations.default_of(name) for name in agreed}
        return with_axes(earlier, earlier.axes | changes)
