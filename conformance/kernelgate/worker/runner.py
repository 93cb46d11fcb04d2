"""Run cases, and notice a failure that needs an earlier case of the same worker, as a stale cache does."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernelgate.cases import stand_ins
from kernelgate.cases.expansion import Case
from kernelgate.cases.growth import complete_plan
from kernelgate.model.findings import Kind
from kernelgate.model.verdict import Verdict
from kernelgate.spec.axes import as_yaml
from kernelgate.spec.vocabulary import SANITIZERS
from kernelgate.worker.supervisor import Supervisor

_ALWAYS = 5  # failures of one kind that are run again alone. A fresh worker takes seconds on a GPU
_SUSPECTS = 3  # of the most similar earlier cases, which are tried singly before all are
_NARROWING = 60.0  # seconds


class Result(NamedTuple):
    case: Case
    verdict: Verdict
    after: tuple[Case, ...] = ()  # the earlier cases that its failure needs


class _Step(NamedTuple):
    case: Case
    is_probe: bool = False


class Runner:
    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self._history: list[_Step] = []  # of the present worker
        self._failures: Counter[object] = Counter()
        self._needed_earlier: set[object] = set()

    def judge(self, case: Case) -> Result:
        """Raises SpecError if the case has no plan."""
        verdict, earlier = self._take(_Step(case))
        kind = verdict.fault(case.id)
        if not earlier or not verdict.failures.keys() - SANITIZERS or verdict.has_finding(Kind.TIMEOUT):
            return Result(case, verdict)
        self._failures[kind] += 1
        count = self._failures[kind]
        if count > _ALWAYS and count.bit_count() > 1 and kind not in self._needed_earlier:
            return Result(case, verdict)
        result = self._explain(Result(case, verdict), earlier)
        if result.after:
            self._needed_earlier.add(kind)
        return result

    def judge_its_shape(self, case: Case) -> Result:
        """As `judge`, but a refusal costs no shape. A stand-in that fails gives the case its verdict."""
        first = self.judge(case)
        if not first.verdict.is_declined or case.plan().must_refuse:
            return first
        verdict = first.verdict
        for other in stand_ins_judged(first, self.judge):
            changes = {name: value for name, value in other.case.axes.items() if value != case.axes[name]}
            words = ",".join(f"{name}={as_yaml(value, '')}" for name, value in changes.items())
            if other.verdict.failures:
                return other._replace(verdict=replace(other.verdict, stand_in=words))
            if not verdict.is_shape_judged:
                verdict = replace(verdict, stand_in=words, is_shape_judged=other.verdict.has_compared)
        return first._replace(verdict=verdict)

    def run(self, case: Case) -> Verdict:
        return self._take(_Step(case))[0]

    def probe(self, case: Case) -> Verdict:
        return self._take(_Step(case, is_probe=True))[0]

    def run_after(self, earlier: Sequence[Case], case: Case) -> Verdict:
        """In a fresh worker."""
        return self._replay([*map(_Step, earlier)], case)

    def _take(self, step: _Step) -> tuple[Verdict, Sequence[_Step]]:
        """Also gives what the worker had run before, if the step failed."""
        plan, supervisor = step.case.plan(), self.supervisor
        if not supervisor.is_warm_for(plan):
            self._history = []
        worker = supervisor.worker_number + (not self._history)
        verdict = supervisor.probe(plan) if step.is_probe else supervisor.run(complete_plan(step.case))
        earlier = list(self._history) if verdict.failures else ()
        if supervisor.worker_number != worker:
            self._history = []
        self._history.append(step)
        return verdict, earlier

    def _replay(self, steps: Sequence[_Step], case: Case) -> Verdict:
        self.supervisor.restart()
        for step in steps:
            self._take(step)
        return self.run(case)

    def _explain(self, result: Result, earlier: Sequence[_Step]) -> Result:
        case = result.case
        if self._replay([], case).failures:
            return result
        nearest = sorted(earlier, key=lambda step: distance(step.case, case))[:_SUSPECTS]
        trials = [[step] for step in nearest] + ([list(earlier)] if len(earlier) > 1 else [])
        needed = next((steps for steps in trials if self._replay(steps, case).failures), [])
        after = tuple(dict.fromkeys(step.case for step in self._narrowed(needed, case)))
        # A race can fail and pass by chance in just that order, but hardly twice.
        if after and not self._replay([], case).failures and self.run_after(after, case).failures:
            return Result(case, replace(result.verdict, after=tuple(other.id for other in after)), after)
        return Result(case, replace(result.verdict, is_flaky=True))

    def _narrowed(self, steps: list[_Step], case: Case) -> list[_Step]:
        """Leave out halves, then quarters, and so on, for as long as the case still fails."""
        deadline, size = time.monotonic() + _NARROWING, len(steps)
        while size > 1:
            size, start = (size + 1) // 2, 0
            while start < len(steps) > size and time.monotonic() < deadline:
                if self._replay(fewer := steps[:start] + steps[start + size :], case).failures:
                    steps = fewer
                else:
                    start += size
        return steps


def stand_ins_judged(declined: Result, judge: Callable[[Case], Result]) -> Iterator[Result]:
    """Give up what the kernel will not take, a step at a time, until it answers."""
    case, verdict, _ = declined
    with_layouts = case
    while verdict.is_declined:
        if not (simpler := stand_ins.without(case, verdict.left_out) if verdict.left_out else stand_ins.dense(case)):
            break
        yield (result := judge(simpler))
        case, with_layouts, verdict = simpler, simpler if verdict.left_out else with_layouts, result.verdict
    for other in stand_ins.in_other_settings(case) if verdict.is_declined else ():
        yield (result := judge(other))
        if not result.verdict.is_declined:
            layouts = {name: kind for name, kind in with_layouts.axes.items() if name.endswith(".layout")}
            if again := stand_ins.changed(other, layouts):  # so it was the setting that it refused, not the layout
                yield judge(again)
            return


def distance(a: Case, b: Case) -> tuple[int, int]:
    """How many whole numbers and how many other values differ. A cache is most often keyed by sizes."""
    differing = [name for name in a.axes | b.axes if a.axes.get(name) != b.axes.get(name)]
    sizes = sum(type(a.axes.get(name, b.axes.get(name))) in (int, list) for name in differing)
    return sizes, len(differing) - sizes
