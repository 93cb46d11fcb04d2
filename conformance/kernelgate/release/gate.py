"""Decide whether a release may ship. Anything short of proof blocks it."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from kernelgate.cases.expansion import Case
from kernelgate.model import catalog
from kernelgate.model.errors import counted
from kernelgate.release import notes
from kernelgate.release.cover import Cover
from kernelgate.release.decisions import Decision, Problem, Remark
from kernelgate.release.definitions import Definitions
from kernelgate.release.policy import Policy
from kernelgate.release.problems import failures_of, is_left_out, shortfalls_of
from kernelgate.release.proving import require_proof
from kernelgate.release.records import Record
from kernelgate.release.reports import Reports, read
from kernelgate.release.rerunning import Rerun
from kernelgate.release.staleness import Staleness
from kernelgate.report import faults, proof
from kernelgate.spec.loading import EXPLORED


def report_blockers(reports: Reports, build_id: str | None) -> list[Remark]:
    """What is wrong with the reports themselves, whatever the policy."""
    found = [Remark(problem) for problem in (*reports.problems, *reports.wrong_build(build_id))]
    if len(builds := reports.builds) > 1:
        found.append(Remark(f"the reports mix {len(builds)} builds: {', '.join(map(repr, builds[:5]))}"))
    return found


def faults_of(failed: list[Record], reports: Reports, decision: Decision) -> list[faults.Fault]:
    def failure(record: Record) -> faults.Failure:
        """Where a waiver covers the first check that it failed, it is known by the first that blocks."""
        checks, blocking = record.run.failed_checks, {problem.check for problem in decision.problems_of(record)}
        later = next((check for check in checks if check in blocking), None)
        return faults.Failure(record.properties, record.message, later if later not in checks[:1] else None)

    passed = (record.id for record in reports.records if record.run.outcome == "passed")
    return faults.distinct(map(failure, failed), passed)


def read_and_decide(paths: Iterable[Path], policy: Policy, build_id: str | None = None) -> tuple[Reports, Decision]:
    for case in policy.cases:
        sys.intern(case.id)  # its results then share this text
    definitions = Definitions(policy.cases)
    with definitions.helped():
        reports = read(paths)
        return reports, decide(reports, policy, build_id, definitions)


def decide(
    reports: Reports, policy: Policy, build_id: str | None = None, definitions: Definitions | None = None
) -> Decision:
    definitions = definitions or Definitions(policy.cases)
    builds, unusable = reports.builds, report_blockers(reports, build_id)
    records: defaultdict[str, list[Record]] = defaultdict(list)
    for record in reports.records:
        records[record.id].append(record)
    rerun = Rerun(policy, records, build_id or (builds[0] if len(builds) == 1 else None))
    everything = rerun.command(policy.cases) if unusable else ""
    decision = Decision(blockers=[remark._replace(command=everything) for remark in unusable])
    if unusable:
        decision.notes.append(Remark("a report that is broken or of another build blocks until it is taken away"))
    lost = reports.other_failures  # when an xdist worker dies, its case fails with no properties

    cover = Cover(record for case in policy.cases for record in records[case.id])
    staleness = Staleness(policy.cases, records)
    used: Counter[int] = Counter()  # cases that each waiver excused, by its index
    for index, case in enumerate(policy.cases):
        found = records[case.id]
        problems = list(failures_of(case, found, definitions.of(index), staleness)) if found else []
        problems += shortfalls_of(case, found, policy, cover)
        if case.id in lost:
            problems.append(Problem("ended pytest's worker"))
        if problems:
            used.update(_apply_waivers(case, problems, policy, decision))
    decision.blockers += _blockers_of_cases(decision.blocking, policy, rerun)
    ungated_outputs = require_proof(policy, records, decision, rerun)
    decision.blockers += _impossible_requirements(policy)
    failed = [record for record in reports.records if record.run.outcome in ("failed", "error")]
    if explored := _found_by_explore(failed, policy):
        ids = tuple(dict.fromkeys(record.id for record in explored))
        decision.blockers.append(Remark(f"{counted(len(ids))} that `explore` chose failed", ids))
    blocking = [*(record for record in failed if decision.problems_of(record)), *explored]
    decision.faults = faults_of(blocking, reports, decision)

    troubled = {*decision.blocking, *decision.waived, *(record.id for record in explored)}
    build = f"Build {builds[0]}: " if len(builds) == 1 and builds[0] else ""
    decision.summary = build + _counts(decision, policy, records, troubled)
    accepted = (records[case.id] for case in policy.cases if case.id not in decision.blocking)
    if emulated := sum({record.run.emulated for record in found if record.run.judged} == {True} for found in accepted):
        decision.emulated = True
        decision.notes.append(Remark(f"{counted(emulated)} ran only emulated, which is no evidence for a device"))
    specs = dict.fromkeys(case.spec for case in policy.cases)
    warnings = dict.fromkeys([*(warning for spec in specs for warning in spec.warnings), *policy.warnings])
    decision.notes += [Remark(f"warning: {warning}") for warning in warnings]
    decision.notes += ungated_outputs
    decision.notes += staleness.notes
    decision.notes += notes.of_newer_checks(policy, records)
    decision.notes += notes.of_backward_passes(policy, records)
    decision.notes += notes.of_features(policy, records)
    decision.notes += [
        Remark(f"for {counted(len(ids))}, {tool} ran on another case with the same device kernels", tuple(ids))
        for tool, ids in cover.used.items()
    ]
    decision.notes += [notes.of_waiver(w, used[i], policy, troubled) for i, w in enumerate(policy.file.waivers)]
    outside = dict.fromkeys([*(record.id for record in failed), *sorted(filter(None, lost))])
    if failures := tuple(identifier for identifier in outside if identifier not in troubled):
        decision.outside = set(failures)
        decision.notes.append(Remark(f"{counted(len(failures), 'test')} outside the policy failed", failures))
    return decision


def _found_by_explore(failed: list[Record], policy: Policy) -> list[Record]:
    """No spec lists these cases, but each shows that a gated kernel is wrong."""
    if not (found := [r for r in failed if r.run.outcome == "failed" and r.id.split("/")[2:3] == [EXPLORED]]):
        return []
    listed, gated = {case.id for case in (*policy.cases, *policy.left_out)}, proof.by_implementation(policy.cases)
    return [
        record
        for record in found
        if record.id not in listed
        and "/".join(record.id.split("/")[:2]) in gated
        and policy.file.admits(record.id)
        and not policy.excuse(record.id, record.run.failed_checks, record.run.device)
    ]


def _apply_waivers(case: Case, problems: list[Problem], policy: Policy, decision: Decision) -> list[int]:
    """Note the case as blocking or as waived. Gives the indices of the waivers that cover any of its problems."""
    waivers = policy.waivers(case.id)
    reasons: dict[int, str] = {}
    for problem in problems:
        if waiver := next((w for w in waivers if w.covers(problem.check, problem.device)), None):
            reasons[next(i for i, other in enumerate(policy.file.waivers) if other is waiver)] = waiver.reason
        else:
            decision.blocking.setdefault(case.id, []).append(problem)
    if case.id not in decision.blocking:
        decision.waived[case.id] = "; ".join(reasons.values())
    return list(reasons)


def _blockers_of_cases(blocking: dict[str, list[Problem]], policy: Policy, rerun: Rerun) -> list[Remark]:
    groups: defaultdict[str, dict[Case, str]] = defaultdict(dict)
    for case in policy.cases:
        for problem in blocking.get(case.id, ()):
            groups[problem.words][case] = problem.detail
    return [
        Remark(
            f"{counted(len(details))} {words}{next(iter(details.values()))}",
            tuple(case.id for case in details),
            rerun.command(list(details)),
        )
        for words, details in groups.items()
    ]


def _counts(decision: Decision, policy: Policy, records: dict[str, list[Record]], troubled: set[str]) -> str:
    def kind_of(found: list[Record]) -> str:
        if decision.unproven and any(record in decision.unproven for record in found):
            return "unproven"
        return (
            "passed" if any(record.run.judged for record in found) else "lacking" if is_left_out(found) else "refused"
        )

    kinds = Counter(kind_of(records[case.id]) for case in policy.cases if case.id not in troubled)
    counts = [f"{kinds['passed']:,} of {counted(len(policy.cases))} passed"]
    if kinds["refused"]:
        counts.append(f"{kinds['refused']:,} refused")
    if kinds["lacking"]:
        counts.append(f"{kinds['lacking']:,} for features that a kernel lacks")
    counts += [f"{len(decision.waived):,} waived", f"{len(decision.blocking) + kinds['unproven']:,} blocking"]
    return f"{', '.join(counts)}; {len(policy.left_out):,} left out by the policy."


def _impossible_requirements(policy: Policy) -> list[Remark]:
    """A requirement that applies to no case must not be met by default."""
    device_types = {case.device for case in policy.cases}
    return [
        Remark(f"the policy requires the check {name}, but no gated case is for a device with {check.needs}")
        for name in policy.file.require_checks
        if not any(map((check := catalog.BY_NAME[name]).suits, device_types))
    ]
