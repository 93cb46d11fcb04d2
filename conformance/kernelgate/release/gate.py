"""Decide whether a release may ship. Anything short of proof blocks it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelgate import catalog, proof
from kernelgate.errors import counted
from kernelgate.release.cover import Cover
from kernelgate.release.policy import Policy, Waiver
from kernelgate.release.reports import Record, Reports
from kernelgate.spec.cases import Case
from kernelgate.spec.fingerprint import fingerprint, helpers_fingerprint
from kernelgate.spec.selection import matches
from kernelgate.verdict import INCONCLUSIVE


class Remark(NamedTuple):
    """A line of the verdict, and the cases that it is about."""

    text: str
    cases: tuple[str, ...] = ()


@dataclass
class Decision:
    blockers: list[Remark] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    summary: str = ""
    waived: dict[str, str] = field(default_factory=dict)  # case -> reason
    emulated: bool = False  # emulation was accepted in a device's place

    @property
    def headline(self) -> str:
        return "DO NOT SHIP" if self.blockers else "SHIP (on emulated evidence)" if self.emulated else "SHIP"


class _Problem(NamedTuple):
    words: str  # what follows "3 cases"
    check: str | None = None
    device: str | None = None


def report_blockers(reports: Reports) -> list[Remark]:
    """What is wrong with the reports themselves, whatever the policy."""
    found = [Remark(problem) for problem in reports.problems]
    if len(builds := reports.builds) > 1:
        found.append(Remark(f"the reports mix {len(builds)} builds: {', '.join(map(repr, builds[:5]))}"))
    return found


def decide(reports: Reports, policy: Policy, build_id: str | None = None) -> Decision:
    decision = Decision(blockers=report_blockers(reports))
    if build_id is not None and len(reports.builds) == 1 and reports.builds != [build_id]:
        decision.blockers.append(Remark(f"the reports are of the build {reports.builds[0]!r}, not {build_id!r}"))
    records: defaultdict[str, list[Record]] = defaultdict(list)
    for record in reports.records:
        records[record.id].append(record)
    # When an xdist worker dies, its case fails with no properties.
    lost = reports.other_failures

    cover = Cover(record for case in policy.cases for record in records[case.id])
    blocked: defaultdict[str, list[str]] = defaultdict(list)
    used: Counter[int] = Counter()  # cases that each waiver excused, by its index
    troubled = set()
    for case in policy.cases:
        problems = list(_problems(case, records[case.id], policy, cover))
        if case.id in lost:
            problems.append(_Problem("ended pytest's worker"))
        waivers = policy.waivers(case.id) if problems else []
        uncovered: dict[str, None] = {}
        covering: dict[int, str] = {}
        for problem in problems:
            if waiver := next((w for w in waivers if w.covers(problem.check, problem.device)), None):
                covering[next(i for i, other in enumerate(policy.file.waivers) if other is waiver)] = waiver.reason
            else:
                uncovered[problem.words] = None
        for words in uncovered:
            blocked[words].append(case.id)
        used.update(list(covering))
        if problems:
            troubled.add(case.id)
        if covering and not uncovered:
            decision.waived[case.id] = "; ".join(covering.values())
    decision.blockers += [Remark(f"{counted(len(ids))} {words}", tuple(ids)) for words, ids in blocked.items()]
    unproven, ungated_outputs = _proof(policy, records, bool(decision.blockers))
    decision.blockers += unproven
    decision.blockers += _impossible_requirements(policy)

    lacking = {case.id for case in policy.cases if _is_left_out(records[case.id])} - troubled
    clear = [case.id for case in policy.cases if case.id not in troubled and case.id not in lacking]
    refused = sum(not any(record.judged for record in records[identifier]) for identifier in clear)
    counts = [f"{len(clear) - refused:,} of {counted(len(policy.cases))} passed"]
    if refused:
        counts.append(f"{refused:,} refused")
    if lacking:
        counts.append(f"{len(lacking):,} for features that a kernel lacks")
    counts += [f"{len(decision.waived):,} waived", f"{len(troubled) - len(decision.waived):,} blocking"]
    accepted = [case.id for case in policy.cases if case.id not in troubled or case.id in decision.waived]
    evidence = [[record.emulated for record in records[identifier] if record.judged] for identifier in accepted]
    emulated = sum(bool(found) and all(found) for found in evidence)
    decision.emulated = bool(emulated)
    build = f"Build {reports.builds[0]}: " if len(reports.builds) == 1 and reports.builds[0] else ""
    decision.summary = f"{build}{', '.join(counts)}; {len(policy.left_out):,} left out by the policy."
    if emulated:
        decision.notes.append(Remark(f"{counted(emulated)} ran only emulated, which is no evidence for a device"))
    specs = dict.fromkeys(case.spec for case in policy.cases)
    warnings = dict.fromkeys([*(warning for spec in specs for warning in spec.warnings), *policy.warnings])
    decision.notes += [Remark(f"warning: {warning}") for warning in warnings]
    decision.notes += ungated_outputs
    decision.notes += _newer_checks(policy, records)
    decision.notes += _backward_notes(policy, records)
    decision.notes += _feature_notes(policy, records)
    decision.notes += [
        Remark(f"for {counted(len(ids))}, {tool} ran on another case with the same device kernels", tuple(ids))
        for tool, ids in cover.used.items()
    ]
    decision.notes += [_waiver_note(w, used[i], policy, troubled) for i, w in enumerate(policy.file.waivers)]
    gated = {case.id for case in policy.cases}
    outside = {r.id: None for r in reports.records if r.id not in gated and r.outcome in ("failed", "error")}
    if failures := (*outside, *sorted(filter(None, lost - gated))):
        decision.notes.append(Remark(f"{counted(len(failures), 'test')} outside the policy failed", failures))
    return decision


def _problems(case: Case, records: list[Record], policy: Policy, cover: Cover) -> Iterator[_Problem]:
    """Any failure counts, wherever it happened. Then each required device needs a whole pass."""
    plan = case.plan() if records else None
    definition, helpers = (fingerprint(plan), helpers_fingerprint(plan)) if plan else ("", "")
    for record in records:
        if record.properties["definition"] != definition and record.properties["definition"]:
            yield _Problem("came from an older or different spec or oracle", None, record.device)
        elif record.properties.get("helpers", "") not in ("", helpers):  # release 0.1.0 did not record them
            yield _Problem("came from before a change to a file that the oracle imports", None, record.device)
        elif record.outcome == "error" or not record.properties["definition"]:
            yield _Problem(f"could not be judged{record.where}: an error", None, record.device)
        else:
            yield from (
                _Problem(f"failed {check}{record.where}", check, record.device) for check in record.failed_checks
            )
    if _is_left_out(records):
        return
    models: list[str | None] = [node.text for node in policy.file.devices.get(case.device, ())]
    for model in models or [None]:
        yield from _shortfall(case, records, model, policy, cover)


def _is_left_out(records: list[Record]) -> bool:
    """A signature is the same on every device, so one machine's word is enough."""
    return any(record.left_out for record in records) and all(record.outcome == "skipped" for record in records)


def _shortfall(case: Case, records: list[Record], model: str | None, policy: Policy, cover: Cover) -> list[_Problem]:
    hardware = policy.file.evidence == "hardware"
    here = [record for record in records if model is None or matches(model, record.device)]
    ran = [r for r in here if r.outcome != "skipped" and not (hardware and r.emulated)]
    on = f" on {model}" if model else ""
    if ran:
        missing, best = min(((record.missing_checks, record) for record in ran), key=lambda pair: len(pair[0]))
        # Required checks may be spread over several runs, such as one for each sanitizer.
        # `compile` is for a few cases alone, so `_proof` looks for it.
        required = [name for name in policy.file.require_checks if name not in (*missing, "compile")]
        unmet = [name for name in required if _is_lacking(catalog.BY_NAME[name], ran)]
        unmet = [name for name in unmet if not cover.stands_in(name, ran)]
        return [
            *(
                _Problem(f"did not run the check {check}{on}{_because(best, check)}", check, best.device)
                for check in missing
            ),
            *(_Problem(f"did not run the required check {check}{on}", check, best.device) for check in unmet),
        ]
    device = here[0].device if here else model
    if any(record.emulated and record.outcome != "skipped" for record in here):
        return [_Problem("ran only emulated, and the policy needs hardware", None, device)]
    if here:
        reason = here[0].message.partition("\n")[0].partition(": ")[0][:100]
        return [_Problem(f"skipped{on}: {reason}", None, device)]
    hint = "run with --large" if case.large else "is a shard missing?"
    return [_Problem(f"had no result{on}: {hint}", None, device)]


def _because(record: Record, check: str) -> str:
    reason = record.why_not_run(check)
    return f" ({reason[:200]})" if reason.startswith(INCONCLUSIVE) else ""


def _is_lacking(check: catalog.Check, records: list[Record]) -> bool:
    """Whether a case should have had this check, and none of its runs did."""
    is_owed = any(record.owes(check) and check.suits(record.device_type) for record in records)
    return is_owed and not any(check.name in record.checks for record in records)


def _impossible_requirements(policy: Policy) -> list[Remark]:
    """A requirement that applies to no case must not be met by default."""
    device_types = {case.device for case in policy.cases}
    return [
        Remark(f"the policy requires the check {name}, but no gated case is for a device with {check.needs}")
        for name in policy.file.require_checks
        if not any(map((check := catalog.BY_NAME[name]).suits, device_types))
    ]


def _newer_checks(policy: Policy, records: dict[str, list[Record]]) -> list[Remark]:
    """Say which checks the cases lack because their reports are older than those checks."""
    cases: defaultdict[str, list[str]] = defaultdict(list)
    for case in policy.cases:
        answered = [record for record in records[case.id] if record.judged]
        lacking = [
            check.name
            for check in (answered[0].newer_checks if answered else ())
            if check.name not in policy.file.require_checks and all(check in r.newer_checks for r in answered)
        ]
        if lacking:
            cases[", ".join(lacking)].append(case.id)
    advice = "a policy's `require_checks` makes that a blocker"
    return [
        Remark(f"{counted(len(ids))} ran under an older kernelgate, which lacked {names}; {advice}", tuple(ids))
        for names, ids in cases.items()
    ]


def _backward_notes(policy: Policy, records: dict[str, list[Record]]) -> Iterator[Remark]:
    for name, cases in proof.by_implementation(policy.cases).items():
        said = {record.properties.get("backward", "") for case in cases for record in records[case.id]}
        yield from (Remark(f"{name}: its backward pass is {words}") for words in sorted(said - {"", "deterministic"}))


def _feature_notes(policy: Policy, records: dict[str, list[Record]]) -> Iterator[Remark]:
    for name, cases in proof.by_implementation(policy.cases).items():
        needing: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for record in (record for case in cases for record in records[case.id]):
            for feature in record.left_out:
                needing[feature][record.id] = None
        for feature, ids in needing.items():
            yield Remark(f"{name} lacks `{feature}`, which leaves out {counted(len(ids))}", tuple(ids))


def _proof(policy: Policy, records: dict[str, list[Record]], blocked: bool) -> tuple[list[Remark], list[Remark]]:
    """Blockers for what was not proved, and notes of outputs that the policy does not ask about.

    Refusals, waivers and comparisons of nothing prove nothing. Each required model needs its own proof.
    """
    remarks, notes, is_anything_judged = [], [], False
    left_out = proof.by_implementation(policy.left_out)
    for name, cases in proof.by_implementation(policy.cases).items():
        fit = [r for case in cases for r in records[case.id] if not (r.emulated and policy.file.evidence == "hardware")]
        ungated = proof.absent_outputs(cases)
        absent = proof.absent_outputs([*cases, *left_out.get(name, ())])
        notes += [
            Remark(f"{name}: {output} is not gated, since the policy leaves out every case that has it")
            for output in ungated
            if output not in absent
        ]
        if not (possible := [case for case in cases if not _is_left_out(records[case.id])]):
            remarks.append(Remark(f"{name} lacks a feature in every gated case, so no answer was judged"))
            continue
        excused = proof.absent_outputs(possible) if len(possible) < len(cases) else ungated
        due = [output for output in proof.outputs_with_a_rule(cases[0]) if output not in excused]
        for model in [node.text for node in policy.file.devices.get(cases[0].device, ())] or ["*"]:
            title = name if model == "*" else f"{name} on {model}"
            found = [record for record in fit if matches(model, record.device)]
            if any(record.judged for record in found):
                is_anything_judged, tally = True, proof.Tally()
                for record in found:
                    tally.add(record.properties)
                remarks += [Remark(f"{title}: {problem}") for problem in tally.problems(absent, due)]
                must_compile = cases[0].plan().must_compile or "compile" in policy.file.require_checks
                if must_compile and not any("compile" in r.checks or r.why_not_run("compile") for r in found):
                    mend = "it needs `compile: true`, and the policy must keep the cases that are chosen for it"
                    remarks.append(Remark(f"{title}: no gated case had the check compile; {mend}"))
            elif any(record.outcome == "rejected" for record in found):
                remarks.append(Remark(f"{title} rejected every case that it ran, so no answer was judged"))
    if not (remarks or is_anything_judged or blocked):
        remarks.append(Remark("no kernel's answer was judged"))
    return remarks, notes


def _waiver_note(waiver: Waiver, used: int, policy: Policy, troubled: set[str]) -> Remark:
    title = f"the waiver at {waiver.place()} ({waiver.reason})"
    if waiver.expired:
        return Remark(f"{title} expired on {waiver.expires}, and covers nothing")
    if used:
        return Remark(f"{title} covers {counted(used)} until {waiver.expires}")
    named = [case.id for case in policy.cases if waiver.names(case.id)]
    if named and troubled.isdisjoint(named):
        return Remark(f"{title} is unused: all its cases pass, so it can be removed")
    return Remark(f"{title} is unused in this run")
