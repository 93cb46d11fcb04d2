"""Group failures by their likely cause, and shrink one of each group.

Failures have one cause if they are the same `Fault`, as in `run`, need the same tensors to be varied, and share a
device kernel or a branch that no passing case has.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from kernelgate.cases.domain import Domain
from kernelgate.model.findings import Kind
from kernelgate.model.verdict import Verdict
from kernelgate.search.explore.candidates import Point
from kernelgate.search.explore.paths import Path, path_of
from kernelgate.search.explore.search import Search
from kernelgate.search.shrink.shrinker import Shrinker, Spent
from kernelgate.search.shrink.space import with_axes
from kernelgate.spec import variations
from kernelgate.spec.axes import Range
from kernelgate.worker.runner import Result

_MOST_RUNS = 300  # to shrink one failure
_SAMPLES = 3  # of failures with some further variation, which are run without it


@dataclass
class Cause:
    smallest: Result
    members: list[Result]
    is_shrunk: bool = False  # as far as it goes


class Grouper:
    def __init__(self, search: Search, seconds: float) -> None:
        """Once `seconds` have passed, or Ctrl-C is pressed, it groups the rest without running the kernel."""
        self.search, self.findings, self.deadline = search, search.findings, time.monotonic() + seconds
        self.was_interrupted = False
        passing = [
            path for path, results in self.findings.paths.items() if not all(r.verdict.failures for r in results)
        ]
        self.cleared: Path = frozenset().union(*passing)

    def causes(self) -> list[Cause]:
        left = sorted((r for r in self.findings.results.values() if r.verdict.failures), key=self._simplicity)
        found: list[Cause] = []
        while left:
            cause = Cause(first := left.pop(0), [first])
            try:
                self._shrink(cause, is_last=all(self._is_same_fault(other, first) for other in left))
                cause.members += self._with_the_same_cause(cause, left)
            except KeyboardInterrupt:
                self.was_interrupted, self.deadline = True, 0
                cause.members += self._with_the_same_cause(cause, left)
            taken = {member.case.id for member in cause.members}
            left = [result for result in left if result.case.id not in taken]
            if same := next((other for other in found if self._is_same_cause(other.smallest, cause.smallest)), None):
                same.members += cause.members
            else:
                found.append(cause)
        return found

    def _simplicity(self, result: Result) -> tuple[object, ...]:
        varied, point = variations.varied(result.case.axes), self.findings.points.get(result.case.id)
        size = (point.plan if point else result.case.plan()).most_elements
        return result.verdict.is_flaky, len(varied), not point, not size, size

    def _suspects(self, verdict: Verdict) -> Path:
        """One template's kernels count as one."""
        marks = (path_of(verdict) or frozenset()) - self.cleared
        return frozenset(mark.partition("<")[0] if isinstance(mark, str) else mark for mark in marks)

    def _is_alike(self, a: Verdict, b: Verdict) -> bool:
        ours, theirs = self._suspects(a), self._suspects(b)
        return a.symptom() == b.symptom() and (bool(ours & theirs) or not (ours or theirs))

    def _is_same_cause(self, a: Result, b: Result) -> bool:
        return self._is_same_fault(a, b) and _needs(a) == _needs(b)

    def _is_same_fault(self, a: Result, b: Result) -> bool:
        return a.verdict.fault(a.case.id) == b.verdict.fault(b.case.id) and self._is_alike(a.verdict, b.verdict)

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def _shrink(self, cause: Cause, is_last: bool) -> None:
        """It takes half of the time that is left, unless no other cause is in sight."""
        start = cause.smallest
        if not self._has_time() or start.verdict.is_flaky or start.verdict.has_finding(Kind.TIMEOUT):
            return
        if not (point := self._as_point(cause)):
            return
        deadline = self.deadline if is_last else (time.monotonic() + self.deadline) / 2

        def is_same_failure(verdict: Verdict) -> bool:
            return self._is_alike(verdict, start.verdict) or (
                verdict.symptom() == start.verdict.symptom() and not self._suspects(start.verdict)
            )

        domain = _reaching(point)
        shrinker = Shrinker(self.search.runner, cause.smallest, domain, is_same_failure, _MOST_RUNS, deadline)
        try:
            with suppress(Spent):
                shrinker.run()
                cause.is_shrunk = True
        finally:
            cause.smallest = best = shrinker.best
            if best.case.id not in self.findings.results:
                cause.members.append(best)
                self.search.record(best, point.at(best.case.axes))

    def _as_point(self, cause: Cause) -> Point | None:
        """A listed case is first moved to the domain, where its smaller forms have ids that can be run."""
        start, candidates = cause.smallest, self.search.candidates
        if point := self.findings.points.get(start.case.id):
            return point
        if not candidates or not (point := candidates.near(start.case)):
            return None
        symptom = start.verdict.symptom()
        if not (
            moved := self.search.runner.reproduce(point.case, start.after, lambda other: other.symptom() == symptom)
        ):
            return None
        cause.smallest = moved
        return point

    def _with_the_same_cause(self, cause: Cause, others: list[Result]) -> Iterator[Result]:
        needed = _needs(cause.smallest)
        by_extras: defaultdict[frozenset[str], list[Result]] = defaultdict(list)
        for other in others:
            if self._is_same_fault(other, cause.members[0]) and needed <= _needs(other):
                by_extras[_needs(other) - needed].append(other)
        for extras, group in by_extras.items():
            samples = group[:_SAMPLES] if extras and not cause.smallest.after else []
            if all(self._fails_without(result, extras) for result in samples):
                yield from group

    def _fails_without(self, result: Result, extras: frozenset[str]) -> bool:
        """With no time to find out, no: one cause shown twice is better than a cause not shown."""
        if not self._has_time():
            return False
        axes = result.case.axes | {name: variations.default_of(name) for name in extras}
        return self.search.runner.run(with_axes(result.case, axes)).symptom() == result.verdict.symptom()


def _needs(result: Result) -> frozenset[str]:
    """The tensors' axes that are varied. Ignored strides are one fault, whichever layout shows it."""
    return frozenset(variations.varied(result.case.axes))


def _reaching(point: Point) -> Domain:
    """Its domain, widened to hold a case that was chosen from beyond it."""
    axes = []
    for axis in point.domain.axes:
        if isinstance(axis, Range) and (value := axis.value_in(point.case.axes)) is not None:
            axis = replace(axis, low=min(axis.low, value), high=max(axis.high, value))
        if not all(map(variations.is_variation, axis.names)):
            axes.append(axis)
    return replace(point.domain, axes=tuple(axes))
