"""The search on one implementation.

Its order follows from the seed and from what the kernel does, never from the clock. More time only makes it longer.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from kernelgate.cases.domain import MOST
from kernelgate.cases.expansion import Case, plans_of, spread
from kernelgate.cases.sampling import Dice
from kernelgate.model.errors import SpecError
from kernelgate.model.verdict import Verdict
from kernelgate.search.explore.candidates import Candidates, Novelty, Point
from kernelgate.search.explore.paths import Mark, Path, Switch, Switches, path_of
from kernelgate.spec import variations
from kernelgate.worker.runner import Result, Runner, stand_ins_judged

_OPENING = 5  # listed cases that are tried until one runs
_IDLE_ROUNDS = 30  # with nothing new to try, after which the domain counts as exhausted
_CHOICES = 8  # random cases, of which one is judged
_FRUITFUL = 200  # probes since the last new path, within which many more are made
_CHANCES = 2  # for a layout that the kernel has never accepted, after which it is no longer drawn


class Stop(Exception):
    """The time is up, or the user wants no more."""


@dataclass
class Findings:
    """All that a search has learnt. It is whole at any moment, so that Ctrl-C loses nothing."""

    listed: Sequence[Case]  # the spec's own cases
    results: dict[str, Result] = field(default_factory=dict)  # of every case that is reported, by id
    points: dict[str, Point] = field(default_factory=dict)  # of those cases, the ones that the search chose
    paths: dict[Path, list[Result]] = field(default_factory=dict)  # each with its judged cases
    listed_paths: dict[str, Path | None] = field(default_factory=dict)  # of the listed cases that were tried
    switches: list[Switch] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # why the oracle or this machine could not take each
    without_an_answer: list[Case] = field(default_factory=list)  # of those, the oracle's
    probes: int = 0
    has_tried_experts: bool = False
    notes: list[str] = field(default_factory=list)


class Search:
    def __init__(
        self,
        listed: Sequence[Case],
        runner: Runner,
        dice: Dice,
        report: Callable[[Result], None],
        check_in: Callable[[], None],
    ) -> None:
        """`check_in` is called before each case and probe, and may raise Stop."""
        self.runner, self.dice, self.report, self.check_in = runner, dice, report, check_in
        self.findings = Findings(listed)
        self.candidates: Candidates | None = None
        self._switches = Switches(self._probe_point)
        self._novelty = Novelty()
        self._tried: set[str] = set()  # judged or dropped
        self._probed: dict[str, Path | None] = {}
        self._seen: dict[Path, Point | None] = {}  # each with the first point that took it
        self._marks: set[Mark] = set()
        self._constants: set[int] = set()
        self._to_judge: deque[Point] = deque()  # on new paths
        self._to_probe: deque[Point] = deque()
        self._to_bisect: deque[Point] = deque()
        self._accepted: set[tuple[str, str]] = set()  # layouts, such as ("x.layout", "sliced")
        self._unaccepted: Counter[tuple[str, str]] = Counter()
        self._last_new_path = 0
        self._is_on_a_cpu = True
        self._round = 0

    def open(self) -> bool:
        """Judge small listed cases until one shows what the kernel takes. False if none can run here."""
        small = [case for case in self.findings.listed if not case.large]
        plans = list(plans_of(sample := spread(small)))
        invalid = {plan.id for plan in plans if plan.must_refuse}
        sample = [case for case in sample if case.id not in invalid]
        sizes = {plan.id: plan.most_elements or MOST for plan in plans}
        needs = {plan.id: plan.features for plan in plans}
        simplest_first = sorted(sample, key=lambda case: (len(needs.get(case.id, ())), sizes.get(case.id, 0)))
        verdicts = []
        for case in simplest_first[:_OPENING]:
            verdicts.append(verdict := self.judge(case))
            if verdict and (verdict.trace or verdict.bad_spec):
                break
        ran = [verdict for verdict in verdicts if verdict and verdict.checks and verdict.device != "none"]
        if ran:
            self._is_on_a_cpu = ran[-1].device == "cpu"
            features = sample[0].spec.features
            trials = (
                next((case for case in simplest_first if name in needs.get(case.id, ())), None) for name in features
            )
            verdicts += map(self.judge, filter(None, trials))
            lacking = [name for verdict in verdicts if verdict for name in verdict.left_out]
            self.candidates = Candidates(sample, self.dice, ran[-1].trace, lacking)
        return bool(ran)

    def run(self) -> None:
        """Until `check_in` raises Stop, or nothing is left to try."""
        assert self.candidates
        listed = self.dice.shuffled([case for case in self.findings.listed if not case.large])
        to_probe, to_judge, experts, switches = iter(listed), iter(listed), self._experts(), self._bisections()
        idle = 0
        while idle < _IDLE_ROUNDS:
            self._round, before = self._round + 1, len(self._tried) + len(self._probed)
            for point in filter(None, itertools.islice(experts, 5)):
                self._judge_point(point)
            for case in itertools.islice(to_probe, 8):
                self._probe_listed(case)
            for case in itertools.islice(to_judge, 1):
                self.judge(case)
            self._probe_some()
            self._judge_new_paths()
            if switch := next(switches):
                self._judge_point(switch.below.point)
                self._judge_point(switch.above.point)
                self.findings.switches.append(switch)
            self._judge_at_random()
            is_idle = len(self._tried) + len(self._probed) == before and self.findings.has_tried_experts
            idle = idle + 1 if is_idle else 0

    def run_large(self) -> None:
        assert self.candidates
        points = list(self.candidates.past_32_bits())
        for case in (case for case in self.findings.listed if case.large and case.grid != "bench"):
            self.judge(case)
        for point in points:
            self._judge_point(point)
        if not points:
            self.findings.notes.append("--large: the domain has no case with a tensor of over 2^31 elements")

    @property
    def _most(self) -> int:
        """Elements of a tensor. Small cases are quick, so they come first."""
        bits = 16 + self._round // 20 if self._is_on_a_cpu else 22 + self._round // 5
        return min(1 << min(bits, 62), MOST)

    @property
    def _most_for_corners(self) -> int:
        return self._most * min(4 + self._round, 32)

    def _experts(self) -> Iterator[Point | None]:
        """None while all that are left are too large as yet."""
        assert self.candidates
        waiting = []
        for point in self.candidates.by_experts():
            if point.plan.most_elements > self._most_for_corners:
                waiting.append(point)
            elif point.case.id not in self._tried and self.candidates.useless.isdisjoint(_layouts_of(point.case)):
                yield point
        for point in sorted(waiting, key=lambda point: point.plan.most_elements):
            while point.plan.most_elements > self._most_for_corners:
                yield None
            yield point
        self.findings.has_tried_experts = True

    def _bisections(self) -> Iterator[Switch | None]:
        """None whenever a line has no more switches, so that no step takes long."""
        while True:
            point = self._to_bisect.popleft() if self._to_bisect else None
            for axis in point.domain.ranges if point else ():
                assert point
                if axis.low < axis.high:
                    yield from self._switches.along(point, axis, 4 * self._most)
                    yield None
            if not point:
                yield None

    def _probe_some(self) -> None:
        assert self.candidates
        for _ in range(min(len(self._to_probe), 4)):
            self._probe_point(self._to_probe.popleft())
        is_fruitful = self.findings.probes - self._last_new_path < _FRUITFUL
        for _ in range((6 if self._is_on_a_cpu else 24) if is_fruitful else 3):
            if point := self.candidates.at_random(self._most):
                self._probe_point(self.candidates.varied(point, *self.dice.pick([(), (), ("layout",)])))

    def _judge_new_paths(self) -> None:
        while self._to_judge:
            self._judge_point(self._to_judge.popleft())

    def _judge_at_random(self) -> None:
        """A rare path gets as many layouts, values and scalars as a common one."""
        assert self.candidates
        candidates, most = self.candidates, self._most
        known = [point for point in self._seen.values() if point and 0 < point.plan.most_elements <= most]
        for is_known in (False, False, True) if known else (False, False):
            whats = self.dice.pick([(), ("layout",), ("values",), ("values",), ("layout", "values")])
            drawn = (self.dice.pick(known) if is_known else candidates.at_random(most) for _ in range(_CHOICES))
            if point := self._novelty.newest(candidates.varied(point, *whats) for point in drawn if point):
                self._judge_point(point)
        if known and self._round % 4 == 0:
            twins = list(filter(None, self.candidates.twins(self.dice.pick(known))))
            for twin in self.dice.shuffled(twins)[:2]:
                self._judge_point(twin)

    def _probe(self, case: Case) -> tuple[Path | None, bool]:
        """Also gives whether the kernel did anything but answer. Only judging the case can tell whose fault that is."""
        self.check_in()
        verdict = self.runner.probe(case)
        self.findings.probes += 1
        self._probed[case.id] = path = None if verdict.failures else path_of(verdict)
        self._note_constants(verdict)
        return path, bool(verdict.failures) or verdict.evidence == "rejected"

    def _probe_point(self, point: Point) -> Path | None:
        if point.case.id not in self._probed:
            path, is_suspect = self._probe(point.case)
            if is_suspect:
                self._judge_point(point)
            elif self._is_new(path, point):
                self._to_judge.append(point)
        return self._probed[point.case.id]

    def _probe_listed(self, case: Case) -> None:
        if case.id not in self._tried and next(plans_of([case]), None):
            path, is_suspect = self._probe(case)
            self.findings.listed_paths[case.id] = path
            if is_suspect or (path is not None and path not in self._seen):
                self.judge(case)

    def _is_new(self, path: Path | None, point: Point | None) -> bool:
        """Records it, and arranges to look for the switches around it."""
        if path is None or self._seen.get(path):
            return False
        if path not in self._seen:
            self._last_new_path = self.findings.probes
        self._seen[path] = point
        if point:  # paths with a new kernel or branch come before new combinations of old ones
            (self._to_bisect.append if path <= self._marks else self._to_bisect.appendleft)(point)
            self._marks |= path
        return True

    def _note_constants(self, verdict: Verdict) -> None:
        if verdict.trace and self.candidates:
            for number in sorted(verdict.trace.constants - self._constants):
                self._constants.add(number)
                points = self.candidates.at_constant(number) if number > 2 else ()
                self._to_probe += [point for point in points if point.plan.most_elements <= self._most_for_corners]
            if self.candidates.ranks is not None:  # this case may have had an input that earlier ones lacked
                self.candidates.ranks |= verdict.trace.ranks

    def _judge_point(self, point: Point) -> None:
        """A refusal costs no shape, as in a run."""
        if (verdict := self.judge(point.case, point)) and verdict.is_declined and self._is_declared:
            list(stand_ins_judged(Result(point.case, verdict), partial(self._judge_stand_in, point)))

    def _judge_stand_in(self, declined: Point, case: Case) -> Result:
        if point := declined.at(case.axes):
            self.judge(point.case, point)
        known = point and self.findings.results.get(point.case.id)
        return Result(case, known.verdict if known else Verdict())

    @property
    def _is_declared(self) -> bool:
        return bool(self.candidates and self.candidates.is_declared)

    def judge(self, case: Case, point: Point | None = None) -> Verdict | None:
        """`point` is None for a listed case. Gives None for one that was tried already, or is dropped."""
        if case.id in self._tried:
            return None
        self.check_in()
        try:
            result = self.runner.judge(case)
        except SpecError as error:
            result = Result(case, Verdict(error=str(error), bad_spec=True))
        self._tried.add(case.id)
        if point:
            self._novelty.add(point)
        verdict, findings = result.verdict, self.findings
        if point and not verdict.failures and not verdict.is_engines_error and (why := verdict.error or verdict.skip):
            findings.dropped.append(why.partition("\n")[0])
            if verdict.error:
                findings.without_an_answer.append(case)
            return None
        self.record(result, point)
        self._note_layouts(case, verdict)
        self._note_constants(verdict)
        self._probed[case.id] = path = path_of(verdict)
        if not point:
            findings.listed_paths[case.id] = path
        if self._is_new(path, point) and not point and self.candidates and (near := self.candidates.near(case)):
            self._to_probe.append(near)
        return verdict

    def record(self, result: Result, point: Point | None) -> None:
        findings = self.findings
        if result.case.id not in findings.results:
            findings.results[result.case.id] = result
            if point:
                findings.points[result.case.id] = point
            if (path := path_of(result.verdict)) is not None:
                findings.paths.setdefault(path, []).append(result)
            self.report(result)

    def _note_layouts(self, case: Case, verdict: Verdict) -> None:
        """A layout that is always refused, or always crashes the worker, would only use up the time."""
        layouts = _layouts_of(case)
        if verdict.evidence != "rejected" and "run" not in verdict.failures:
            self._accepted.update(layouts)
        elif len(suspects := set(layouts) - self._accepted) == 1 and self.candidates:
            self._unaccepted.update(suspects)
            self.candidates.useless.update(item for item in suspects if self._unaccepted[item] >= _CHANCES)


def _layouts_of(case: Case) -> list[tuple[str, str]]:
    return list(variations.varied_layouts(case.axes).items())
