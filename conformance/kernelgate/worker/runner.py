"""The one way to run cases, for `run`, `explore` and `shrink`.

It knows what its worker has run, so it can tell a failure that needs an earlier case, as with a stale cache.
"""

import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TextIO

from kernelgate.cases import stand_ins
from kernelgate.cases.expansion import Case
from kernelgate.cases.neighbours import complete_plan
from kernelgate.model.errors import SpecError
from kernelgate.model.findings import Kind
from kernelgate.model.narrator import Narrator
from kernelgate.model.verdict import Verdict
from kernelgate.spec.axes import as_words
from kernelgate.spec.plans import Plan
from kernelgate.spec.vocabulary import SANITIZERS
from kernelgate.worker.supervisor import KnownFaults, Supervisor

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
    def __init__(self, supervisor: Supervisor, terminal: TextIO | None = None, is_patient: bool = False) -> None:
        """Whatever takes long is told to `terminal`, or else to standard error."""
        self.supervisor, self.narrator = supervisor, Narrator(supervisor.stage, terminal, is_patient)
        self._history: list[_Step] = []  # of the present worker
        self._known: defaultdict[object, KnownFaults] = defaultdict(KnownFaults)
        self._plans: dict[Case, Plan] = {}  # of cases that are about to be judged
        weakref.finalize(self, self.narrator.close)

    def plan_ahead(self, case: Case) -> None:
        """For the case after the one that the worker is running. Its mistakes show when it is judged."""
        with suppress(SpecError):
            self._plans[case] = complete_plan(case)

    def send_ahead(self, case: Case) -> None:
        """Let the worker begin a case that was planned ahead, and that is the next to be judged."""
        if plan := self._plans.get(case):
            self.supervisor.send_ahead(plan, self._known_for(case))

    def judge(self, case: Case) -> Result:
        """The first failure of each fault is confirmed alone. Raises SpecError if the case has no plan."""
        with self.narrator.about(case.id):
            verdict, earlier = self._take(_Step(case))
            is_repeatable = verdict.failures.keys() - SANITIZERS and not verdict.has_finding(Kind.TIMEOUT)
            if not (earlier and is_repeatable) or self._known_for(case).is_settled(verdict.symptom()):
                return Result(case, verdict)
            with self.narrator.about("it failed, and is run again in fresh workers"):
                return self._confirm(case, verdict, earlier)

    def judge_its_shape(self, case: Case) -> Result:
        """As `judge`, but a refusal costs no shape. A stand-in that fails gives the case its verdict."""
        first = self.judge(case)
        if not first.verdict.is_declined or case.plan().must_refuse:
            return first
        verdict = first.verdict
        for other in stand_ins_judged(first, self.judge):
            changes = {name: value for name, value in other.case.axes.items() if value != case.axes[name]}
            if other.verdict.failures:
                return other._replace(verdict=replace(other.verdict, stand_in=as_words(changes)))
            if not verdict.is_shape_judged:
                verdict = replace(verdict, stand_in=as_words(changes), is_shape_judged=other.verdict.has_compared)
        return first._replace(verdict=verdict)

    def judge_after(self, earlier: Sequence[Case], case: Case) -> Result:
        """In a fresh worker."""
        self._start_with([*map(_Step, earlier)])
        return self.judge(case)

    def run(self, case: Case) -> Verdict:
        """In whichever worker there is. A failure is not confirmed."""
        with self.narrator.about(case.id):
            return self._take(_Step(case))[0]

    def probe(self, case: Case) -> Verdict:
        with self.narrator.about(case.id):
            return self._take(_Step(case, is_probe=True))[0]

    def reproduce(self, case: Case, after: Sequence[Case], is_alike: Callable[[Verdict], bool]) -> Result | None:
        """The failure in a fresh worker that has first run `after`, if it comes. It names those if it needs them."""
        with self.narrator.about(case.id):
            self._start_with([*map(_Step, after)])
            if not is_alike(verdict := self._take(_Step(case))[0]):
                return None
            needed = () if after and self._fails_after([], case) else tuple(after)
        return Result(case, replace(verdict, after=tuple(other.id for other in needed)), needed)

    def _known_for(self, case: Case) -> KnownFaults:
        return self._known[case.spec, case.implementation]

    def _take(self, step: _Step) -> tuple[Verdict, Sequence[_Step]]:
        """Also gives what the worker had run before, if the step failed."""
        case, supervisor = step.case, self.supervisor
        planned = self._plans.pop(case, None)
        plan = case.plan() if step.is_probe else planned or complete_plan(case)
        if not (worker := supervisor.warm_worker_for(plan)):
            self._history = []
        verdict = supervisor.probe(plan) if step.is_probe else supervisor.run(plan, self._known_for(case))
        earlier = list(self._history) if verdict.failures else ()
        if supervisor.worker is not worker:
            self._history = []
        self._history.append(step)
        return verdict, earlier

    def _start_with(self, steps: Sequence[_Step]) -> None:
        self.supervisor.restart()
        for step in steps:
            with self.narrator.about(f"first, {step.case.id}"):
                self._take(step)

    def _fails_after(self, steps: Sequence[_Step], case: Case) -> bool:
        self._start_with(steps)
        return bool(self._take(_Step(case))[0].failures)

    def _confirm(self, case: Case, verdict: Verdict, earlier: Sequence[_Step]) -> Result:
        """The failure stands in any event. This finds what it takes to see it again."""
        known = self._known_for(case)
        if self._fails_after([], case):
            known.fail_alone.add(verdict.symptom())
            return Result(case, verdict)
        nearest = sorted(earlier, key=lambda step: distance(step.case, case))[:_SUSPECTS]
        trials = [[step] for step in nearest] + ([list(earlier)] if len(earlier) > 1 else [])
        needed = next((steps for steps in trials if self._fails_after(steps, case)), [])
        after = tuple(dict.fromkeys(step.case for step in self._narrowed(needed, case)))
        # A race can fail and pass by chance in just that order, but hardly twice.
        if after and (again := self.reproduce(case, after, lambda other: bool(other.failures))) and again.after:
            return Result(case, replace(verdict, after=again.verdict.after), after)
        known.flakes[verdict.symptom()] += 1
        return Result(case, replace(verdict, is_flaky=True))

    def _narrowed(self, steps: list[_Step], case: Case) -> list[_Step]:
        """Leave out halves, then quarters, and so on, for as long as the case still fails."""
        deadline, size = time.monotonic() + _NARROWING, len(steps)
        while size > 1:
            size, start = (size + 1) // 2, 0
            while start < len(steps) > size and time.monotonic() < deadline:
                if self._fails_after(fewer := steps[:start] + steps[start + size :], case):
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
