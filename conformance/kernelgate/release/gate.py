"""Decide whether a release may ship. Anything short of proof blocks it."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from kernelgate import catalog, faults, proof
from kernelgate.errors import counted
from kernelgate.release import notes
from kernelgate.release.cover import Cover
from kernelgate.release.decisions import Decision, Problem, Remark
from kernelgate.release.definitions import Definitions
from kernelgate.release.policy import Policy
from kernelgate.release.problems import failures_of, is_left_out, shortfalls_of
from kernelgate.release.records import Record
from kernelgate.release.reports import Reports, read
from kernelgate.release.rerunning import Rerun
from kernelgate.spec.cases import Case
from kernelgate.spec.selection import matches


def report_blockers(reports: Reports) -> list[Remark]:
    """What is wrong with the reports themselves, whatever the policy."""
    found = [Remark(problem) for problem in reports.problems]
    if len(builds := reports.builds) > 1:
        found.append(Remark(f"the reports mix {len(builds)} builds: {', '.join(map(repr, builds[:5]))}"))
    return found


def faults_of(failed: list[Record], reports: Reports) -> list[faults.Fault]:
    passed = (record.id for record in reports.records if record.run.outcome == "passed")
    return faults.distinct((faults.Failure(record.properties, record.message) for record in failed), passed)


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
    builds, unusable = reports.builds, report_blockers(reports)
    if build_id is not None and len(builds) == 1 and builds != [build_id]:
        unusable.append(Remark(f"the reports are of the build {builds[0]!r}, not {build_id!r}"))
    rerun = Rerun(policy, build_id or (builds[0] if len(builds) == 1 else None))
    everything = rerun.command(policy.cases) if unusable else ""
    decision = Decision(blockers=[remark._replace(command=everything) for remark in unusable])
    records: defaultdict[str, list[Record]] = defaultdict(list)
    for record in reports.records:
        records[record.id].append(record)
    lost = reports.other_failures  # when an xdist worker dies, its case fails with no properties

    cover = Cover(record for case in policy.cases for record in records[case.id])
    used: Counter[int] = Counter()  # cases that each waiver excused, by its index
    for index, case in enumerate(policy.cases):
        found = records[case.id]
        problems = list(failures_of(found, definitions.of(index))) if found else []
        problems += shortfalls_of(case, found, policy, cover)
        if case.id in lost:
            problems.append(Problem("ended pytest's worker"))
        if problems:
            used.update(_apply_waivers(case, problems, policy, decision))
    decision.blockers += _blockers_of_cases(decision.blocking, policy, rerun)
    unproven, ungated_outputs = _proof(policy, records, bool(decision.blockers), rerun)
    decision.blockers += [*unproven, *_impossible_requirements(policy)]
    failed = [record for record in reports.records if record.run.outcome in ("failed", "error")]
    decision.faults = faults_of([record for record in failed if decision.problems_of(record)], reports)

    troubled = {*decision.blocking, *decision.waived}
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
        decision.notes.append(Remark(f"{counted(len(failures), 'test')} outside the policy failed", failures))
    return decision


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
    clear = (records[case.id] for case in policy.cases if case.id not in troubled)
    kinds = Counter(
        "passed" if any(record.run.judged for record in found) else "lacking" if is_left_out(found) else "refused"
        for found in clear
    )
    counts = [f"{kinds['passed']:,} of {counted(len(policy.cases))} passed"]
    if kinds["refused"]:
        counts.append(f"{kinds['refused']:,} refused")
    if kinds["lacking"]:
        counts.append(f"{kinds['lacking']:,} for features that a kernel lacks")
    counts += [f"{len(decision.waived):,} waived", f"{len(decision.blocking):,} blocking"]
    return f"{', '.join(counts)}; {len(policy.left_out):,} left out by the policy."


def _impossible_requirements(policy: Policy) -> list[Remark]:
    """A requirement that applies to no case must not be met by default."""
    device_types = {case.device for case in policy.cases}
    return [
        Remark(f"the policy requires the check {name}, but no gated case is for a device with {check.needs}")
        for name in policy.file.require_checks
        if not any(map((check := catalog.BY_NAME[name]).suits, device_types))
    ]


def _proof(
    policy: Policy, records: dict[str, list[Record]], blocked: bool, rerun: Rerun
) -> tuple[list[Remark], list[Remark]]:
    """Blockers for what was not proved, and notes of outputs that the policy does not ask about.

    Refusals, waivers and comparisons of nothing prove nothing. Each required model needs its own proof.
    """
    remarks, ungated_notes, is_anything_judged = [], [], False
    left_out = proof.by_implementation(policy.left_out)
    for name, cases in proof.by_implementation(policy.cases).items():
        fit = [
            r for case in cases for r in records[case.id] if not (r.run.emulated and policy.file.evidence == "hardware")
        ]
        ungated = proof.absent_outputs(cases)
        absent = proof.absent_outputs([*cases, *left_out.get(name, ())])
        ungated_notes += [
            Remark(f"{name}: {output} is not gated, since the policy leaves out every case that has it")
            for output in ungated
            if output not in absent
        ]
        if not (possible := [case for case in cases if not is_left_out(records[case.id])]):
            text = f"{name} lacks a feature in every gated case, so no answer was judged"
            remarks.append(Remark(text, command=rerun.command(cases)))
            continue
        excused = proof.absent_outputs(possible) if len(possible) < len(cases) else ungated
        due = [output for output in proof.outputs_with_a_rule(cases[0]) if output not in excused]
        for model in [node.text for node in policy.file.devices.get(cases[0].device, ())] or ["*"]:
            said = []
            title = name if model == "*" else f"{name} on {model}"
            found = [record for record in fit if matches(model, record.run.device)]
            if any(record.run.judged for record in found):
                is_anything_judged, tally = True, proof.Tally()
                for record in found:
                    tally.add(record.own)
                said += [f"{title}: {problem}" for problem in tally.problems(absent, due)]
                must_compile = cases[0].plan().must_compile or "compile" in policy.file.require_checks
                if must_compile and not any("compile" in r.run.checks or r.run.why_not_run("compile") for r in found):
                    mend = "it needs `compile: true`, and the policy must keep the cases that are chosen for it"
                    said.append(f"{title}: no gated case had the check compile; {mend}")
            elif any(record.run.outcome == "rejected" for record in found):
                said.append(f"{title} rejected every case that it ran, so no answer was judged")
            remarks += [Remark(text, command=rerun.command(cases)) for text in said]
    if not (remarks or is_anything_judged or blocked):
        remarks.append(Remark("no kernel's answer was judged", command=rerun.command(policy.cases)))
    return remarks, ungated_notes
