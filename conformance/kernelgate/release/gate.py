"""Decide whether a release may ship. Anything short of proof blocks it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from kernelgate.cases.expansion import Case
from kernelgate.model import catalog
from kernelgate.model.errors import abridged, counted
from kernelgate.model.findings import without_numbers
from kernelgate.model.records import Record
from kernelgate.release.decision import Decision, Problem, Remark
from kernelgate.release.policy import Policy, Waiver
from kernelgate.release.problems import Cover, failures_of, is_left_out, newer_checks, shortfalls
from kernelgate.release.proof import require_proof
from kernelgate.release.reruns import Rerun
from kernelgate.release.staleness import Staleness
from kernelgate.report import commands, groups
from kernelgate.report.junit import Reports
from kernelgate.spec.loading import EXPLORED

_MOST_NAMED = 5  # builds, and reports of each


def decide(reports: Reports, policy: Policy) -> Decision:
    return _Gate(reports, policy).decide()


def without_a_policy(reports: Reports) -> Decision:
    """For the page: whether anything is known to be wrong. That is no verdict on a release."""
    failed = _failed(reports)
    blockers = _unusable(reports)
    blockers += [Remark(f"the gate that merged these reports blocked the release: {why}") for why in reports.blocked]
    if ids := dict.fromkeys([*(record.id for record in failed), *sorted(reports.other_failures)]):
        blockers.append(Remark(f"{counted(len(ids))} did not pass", tuple(ids)))
    if not any(record.is_judged for record in reports.records):
        blockers.append(Remark("no kernel's answer was judged"))
    note = "No policy was given, so this is not a release verdict: missing, skipped and stale cases go unnoticed."
    return Decision(blockers, [Remark(note)], faults=_grouped(failed, reports, commands.from_here))


def _failed(reports: Reports) -> list[Record]:
    return [record for record in reports.records if record.has_failed and not record.is_tolerated]


def _unusable(reports: Reports) -> list[Remark]:
    """What is wrong with the reports themselves, whatever the policy."""
    found = [Remark(problem) for problem in reports.objections]
    if len(builds := reports.builds) > 1:
        files: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for record in reports.records:
            files[record.build_id][record.report] = None
        rarest_first = sorted(builds, key=lambda build: len(files[build]))[:_MOST_NAMED]
        parts = [f"{repr(b) if b else 'no build id'} in {abridged([*files[b]], _MOST_NAMED)}" for b in rarest_first]
        found.append(Remark(f"the reports mix {len(builds)} builds: {'; '.join(parts)}"))
    return found


def _grouped(failed: Iterable[Record], reports: Reports, command_of: Callable[[Record], str]) -> list[groups.Group]:
    return groups.by_fault(failed, (record.id for record in reports.records if record.outcome == "passed"), command_of)


class _Gate:
    def __init__(self, reports: Reports, policy: Policy) -> None:
        self.reports, self.policy, self.decision = reports, policy, Decision()
        self.records: defaultdict[str, list[Record]] = defaultdict(list)
        for record in reports.records:
            self.records[record.id].append(record)
        self.failed = _failed(reports)
        self.calls = [
            *dict.fromkeys(r.id for r in reports.records if r.test and policy.file.admits(r.id))
        ]  # of `check`
        builds = reports.builds
        self.rerun = Rerun(policy, self.records, reports.build_id or (builds[0] if len(builds) == 1 else None))
        self.cover = Cover(record for case in policy.cases for record in self.records[case.id])
        self.staleness = Staleness(policy, self.records)
        self.excused: Counter[int] = Counter()  # the cases of each waiver, by its id()

    def decide(self) -> Decision:
        decision, policy = self.decision, self.policy
        decision.command_of = self.rerun.of_a_failure
        if unusable := _unusable(self.reports):
            everything = self.rerun.command(policy.cases)
            decision.blockers += [remark._replace(command=everything) for remark in unusable]
            decision.notes.append(Remark("a report that is broken or of another build blocks until it is taken away"))
        for case in policy.cases:
            if problems := list(dict.fromkeys(self._problems(case))):
                self._apply_waivers(case.id, problems)
        for call in self.calls:
            if problems := [p for r in self.records[call] if not r.is_tolerated for p in failures_of(r)]:
                self._apply_waivers(call, problems)
        decision.blockers += [*self._blockers_of_cases(), *self._blockers_of_calls()]
        self._note_emulation()
        specs = dict.fromkeys(case.spec for case in policy.cases)
        warnings = dict.fromkeys([*(warning for spec in specs for warning in spec.warnings), *policy.warnings])
        decision.notes += [Remark(f"warning: {warning}") for warning in warnings]
        require_proof(policy, self.records, decision, self.rerun)
        decision.blockers += self._impossible_requirements()
        explored = self._found_by_explore()
        if ids := tuple(dict.fromkeys(record.id for record in explored)):
            decision.blockers.append(Remark(f"{counted(len(ids))} that `explore` chose failed", ids))
        blocking = [*filter(None, map(self._as_it_blocks, self.failed)), *explored]
        decision.faults = _grouped(blocking, self.reports, decision.command_of)

        troubled = {*decision.blocking, *decision.waived, *ids}
        decision.summary = self._summary(troubled, len(ids))
        decision.notes += [*self.staleness.notes, *self._notes_of_cases()]
        decision.notes += [Remark(self._use_of(waiver, troubled)) for waiver in policy.file.waivers]
        failures = dict.fromkeys([*(r.id for r in self.failed), *sorted(self.reports.other_failures)])
        if outside := tuple(identifier for identifier in failures if identifier not in troubled):
            decision.outside = set(outside)
            decision.notes.append(Remark(f"{counted(len(outside), 'test')} outside the policy failed", outside))
        return decision

    def _problems(self, case: Case) -> Iterator[Problem]:
        records = self.records[case.id]
        for record in records:
            stale = self.staleness.problem(case, record)
            yield from [stale] if stale else failures_of(record)
        for model in () if is_left_out(records) else self.policy.models(case):
            yield from shortfalls(case, records, model, self.policy, self.cover)
        if case.id in self.reports.other_failures:  # when an xdist worker dies, its case fails with no properties
            yield Problem("ended pytest's worker")

    def _apply_waivers(self, identifier: str, problems: list[Problem]) -> None:
        """Note the case as blocking or as waived."""
        waivers = self.policy.waivers(identifier)
        reasons: dict[int, str] = {}
        for problem in problems:
            if waiver := next((w for w in waivers if w.covers(problem.check, problem.device)), None):
                reasons[id(waiver)] = waiver.reason
            else:
                self.decision.blocking.setdefault(identifier, []).append(problem)
        self.excused.update(reasons.keys())
        if identifier not in self.decision.blocking:
            self.decision.waived[identifier] = "; ".join(reasons.values())

    def _blockers_of_cases(self) -> Iterator[Remark]:
        alike: defaultdict[tuple[str, str], dict[Case, Problem]] = defaultdict(dict)
        for case in self.policy.cases:
            for problem in self.decision.blocking.get(case.id, ()):
                alike[problem.words, problem.detail and without_numbers(problem.detail)][case] = problem
        for problems in alike.values():
            first, ids = next(iter(problems.values())), tuple(case.id for case in problems)
            yield Remark(f"{counted(len(ids))} {first.words}{first.detail}", ids, self.rerun.command(list(problems)))

    def _blockers_of_calls(self) -> Iterator[Remark]:
        if ids := tuple(call for call in self.calls if call in self.decision.blocking):
            tests = dict.fromkeys(commands.from_here(r) for call in ids for r in self.records[call] if r.reproduce)
            command = "; ".join(tests) if len(tests) <= _MOST_NAMED else ""  # each fault has its own
            yield Remark(f"{counted(len(ids), 'call')} of `check` failed", ids, command)

    def _impossible_requirements(self) -> Iterator[Remark]:
        """A requirement that applies to no case must not be met by default."""
        device_types = {cases[0].device for cases in self.policy.implementations.values()}
        for name in self.policy.file.require_checks:
            if not any(map((check := catalog.BY_NAME[name]).suits, device_types)):
                lack = f"no gated case is for a device with {check.needs}"
                yield Remark(f"the policy requires the check {name}, but {lack}")

    def _found_by_explore(self) -> list[Record]:
        """No spec lists these cases, but each shows that a gated kernel is wrong."""
        policy = self.policy
        listed = {case.id for case in (*policy.cases, *policy.left_out) if case.grid == EXPLORED}
        return [
            record
            for record in self.failed
            if record.outcome == "failed"
            and record.id.split("/")[2:3] == [EXPLORED]
            and record.id not in listed
            and record.implementation in policy.implementations
            and policy.file.admits(record.id)
            and not policy.excuse(record.id, record.verdict.failures, record.device)
        ]

    def _as_it_blocks(self, record: Record) -> Record | None:
        """Without the failures that a waiver covers, so that it is known by the first that blocks."""
        checks = {problem.check for problem in self.decision.problems_of(record)}
        findings = tuple(finding for finding in record.verdict.findings if finding.check in checks)
        if 0 < len(findings) < len(record.verdict.findings):
            return replace(record, verdict=replace(record.verdict, findings=findings))
        return record if checks else None

    def _summary(self, troubled: set[str], explored: int) -> str:
        decision, policy, builds = self.decision, self.policy, self.reports.builds

        def kind_of(found: list[Record]) -> str:
            if any(record in decision.unproven for record in found):
                return "unproven"
            if any(record.is_tolerated for record in found):
                return "tolerated"
            return "passed" if any(r.is_judged for r in found) else "lacking" if is_left_out(found) else "refused"

        gated = [*(case.id for case in policy.cases), *self.calls]
        kinds = Counter(kind_of(self.records[identifier]) for identifier in gated if identifier not in troubled)
        counts = [f"{kinds['passed']:,} of {counted(len(gated) + explored)} passed"]
        counts += [f"{kinds[kind]:,} {kind}" for kind in ("refused", "tolerated") if kinds[kind]]
        if kinds["lacking"]:
            counts.append(f"{kinds['lacking']:,} for features that a kernel lacks")
        counts.append(f"{len(decision.waived):,} waived")
        blocking, why = len(decision.blocking) + kinds["unproven"] + explored, ""
        if blocking or not decision.blockers:
            counts.append(f"{blocking:,} blocking")
        else:
            why = f" Yet the release is blocked: {decision.blockers[0].text}."
        build = f"Build {builds[0]}: " if len(builds) == 1 and builds[0] else ""
        return f"{build}{', '.join(counts)}; {len(policy.left_out):,} left out by the policy.{why}"

    def _note_emulation(self) -> None:
        accepted = (self.records[case.id] for case in self.policy.cases if case.id not in self.decision.blocking)
        if count := sum({record.is_emulated for record in found if record.is_judged} == {True} for found in accepted):
            self.decision.emulated = True
            self.decision.notes.append(Remark(f"{counted(count)} ran only emulated, which is no evidence for a device"))

    def _notes_of_cases(self) -> Iterator[Remark]:
        """Checks that are newer than their reports, what kernels do not promise, and sanitizers that ran elsewhere."""
        older: defaultdict[str, list[str]] = defaultdict(list)
        for case in self.policy.cases:
            newer = [newer_checks(record) for record in self.records[case.id] if record.is_judged]
            lacked = [name for name in (newer[0] if newer else ()) if all(name in names for names in newer)]
            if names := ", ".join(name for name in lacked if name not in self.policy.file.require_checks):
                older[names].append(case.id)
        for names, ids in older.items():
            words = f"which lacked {names}; a policy's `require_checks` makes that a blocker"
            yield Remark(f"{counted(len(ids))} ran under an older kernelgate, {words}", tuple(ids))
        for name, cases in self.policy.implementations.items():
            records = [record for case in cases for record in self.records[case.id]]
            for words in sorted({record.backward for record in records} - {"", "deterministic"}):
                yield Remark(f"{name}: its backward pass is {words}")
            left_out = [record for record in records if record.is_left_out]
            for feature in dict.fromkeys(feature for record in left_out for feature in record.verdict.left_out):
                needing = tuple(dict.fromkeys(record.id for record in left_out if feature in record.verdict.left_out))
                yield Remark(f"{name} lacks `{feature}`, which leaves out {counted(len(needing))}", needing)
        if tolerated := tuple(call for call in self.calls if any(r.is_tolerated for r in self.records[call])):
            words = "failed, with only a warning or as a test expected"
            yield Remark(f"{counted(len(tolerated), 'call')} of `check` {words}", tolerated)
        for tool, used in self.cover.used.items():
            yield Remark(f"for {counted(len(used))}, {tool} ran on another case with the same device kernels", (*used,))

    def _use_of(self, waiver: Waiver, troubled: set[str]) -> str:
        title = f"the waiver at {waiver.place()} ({waiver.reason})"
        if waiver.expired:
            return f"{title} expired on {waiver.expires}, and covers nothing"
        if count := self.excused[id(waiver)]:
            return f"{title} covers {counted(count)} until {waiver.expires}"
        named = [*filter(waiver.names, [*(case.id for case in self.policy.cases), *self.calls])]
        if named and troubled.isdisjoint(named):
            return f"{title} is unused: all its cases pass, so it can be removed"
        return f"{title} is unused in this run"
