"""Decide whether a release may ship. Anything short of proof blocks it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelgate.release.policy import Policy, Waiver
from kernelgate.release.reports import Record, Reports
from kernelgate.spec.cases import Case
from kernelgate.spec.fingerprint import fingerprint
from kernelgate.spec.selection import matches


class Finding(NamedTuple):
    """A line of the verdict, and the cases that it is about."""

    text: str
    cases: tuple[str, ...] = ()


@dataclass
class Decision:
    blockers: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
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


def counted(count: int, noun: str = "case") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def report_blockers(reports: Reports) -> list[Finding]:
    """What is wrong with the reports themselves, whatever the policy."""
    found = [Finding(problem) for problem in reports.problems]
    if len(builds := reports.builds) > 1:
        found.append(Finding(f"the reports mix {len(builds)} builds: {', '.join(map(repr, builds[:5]))}"))
    return found


def decide(reports: Reports, policy: Policy, build_id: str | None = None) -> Decision:
    decision = Decision(blockers=report_blockers(reports))
    if build_id is not None and len(reports.builds) == 1 and reports.builds != [build_id]:
        decision.blockers.append(Finding(f"the reports are of the build {reports.builds[0]!r}, not {build_id!r}"))
    records: defaultdict[str, list[Record]] = defaultdict(list)
    for record in reports.records:
        records[record.id].append(record)
    # When an xdist worker dies, its case fails with no properties.
    lost = reports.other_failures

    blocked: defaultdict[str, list[str]] = defaultdict(list)
    used: Counter[int] = Counter()  # cases that each waiver excused, by its index
    troubled = set()
    for case in policy.cases:
        problems = [
            *_problems(case, records[case.id], policy),
            *[_Problem("ended pytest's worker")] * (case.id in lost),
        ]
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
    decision.blockers += [Finding(f"{counted(len(ids))} {words}", tuple(ids)) for words, ids in blocked.items()]
    decision.blockers += _unproven(policy, records, bool(decision.blockers))

    passed = len(policy.cases) - len(troubled)
    accepted = [case.id for case in policy.cases if case.id not in troubled or case.id in decision.waived]
    evidence = [[record.emulated for record in records[identifier] if record.judged] for identifier in accepted]
    emulated = sum(bool(found) and all(found) for found in evidence)
    decision.emulated = bool(emulated)
    build = f"Build {reports.builds[0]}: " if len(reports.builds) == 1 and reports.builds[0] else ""
    decision.summary = (
        f"{build}{passed:,} of {counted(len(policy.cases))} passed, {len(decision.waived):,} waived, "
        f"{len(troubled) - len(decision.waived):,} blocking; {len(policy.left_out):,} left out by the policy."
    )
    if emulated:
        decision.notes.append(Finding(f"{counted(emulated)} ran only emulated, which is no evidence for a device"))
    decision.notes += [_waiver_note(w, used[i], policy, troubled) for i, w in enumerate(policy.file.waivers)]
    gated = {case.id for case in policy.cases}
    outside = {r.id: None for r in reports.records if r.id not in gated and r.outcome in ("failed", "error")}
    if failures := (*outside, *sorted(filter(None, lost - gated))):
        decision.notes.append(Finding(f"{counted(len(failures), 'test')} outside the policy failed", failures))
    return decision


def _problems(case: Case, records: list[Record], policy: Policy) -> Iterator[_Problem]:
    """Any failure counts, wherever it happened. Then each required device needs a whole pass."""
    definition = fingerprint(case.plan()) if records else ""
    for record in records:
        if record.properties["definition"] != definition and record.properties["definition"]:
            yield _Problem("came from an older or different spec or oracle", None, record.device)
        elif record.outcome == "error" or not record.properties["definition"]:
            yield _Problem(f"could not be judged{record.where}: an error", None, record.device)
        else:
            yield from (
                _Problem(f"failed {check}{record.where}", check, record.device) for check in record.failed_checks
            )
    models: list[str | None] = [node.text for node in policy.file.devices.get(case.device, ())]
    for model in models or [None]:
        yield from _shortfall(case, records, model, policy.file.evidence == "hardware")


def _shortfall(case: Case, records: list[Record], model: str | None, hardware: bool) -> list[_Problem]:
    here = [record for record in records if model is None or matches(model, record.device)]
    ran = [r for r in here if r.outcome != "skipped" and not (hardware and r.emulated)]
    on = f" on {model}" if model else ""
    if ran:
        missing, best = min(((record.missing_checks, record) for record in ran), key=lambda pair: len(pair[0]))
        return [_Problem(f"did not run the check {check}{on}", check, best.device) for check in missing]
    device = here[0].device if here else model
    if any(record.emulated and record.outcome != "skipped" for record in here):
        return [_Problem("ran only emulated, and the policy needs hardware", None, device)]
    if here:
        reason = here[0].message.partition("\n")[0].partition(": ")[0][:100]
        return [_Problem(f"skipped{on}: {reason}", None, device)]
    hint = "run with --large" if case.large else "is a shard missing?"
    return [_Problem(f"had no result{on}: {hint}", None, device)]


def _unproven(policy: Policy, records: dict[str, list[Record]], blocked: bool) -> list[Finding]:
    """Refusals and waivers alone prove nothing."""
    groups: defaultdict[str, list[Record]] = defaultdict(list)
    for case in policy.cases:
        fit = [r for r in records[case.id] if not (r.emulated and policy.file.evidence == "hardware")]
        name = f"{case.spec.name}/{case.implementation}"
        for model in [node.text for node in policy.file.devices.get(case.device, ())] or ["*"]:
            groups[name + f" on {model}" * (model != "*")] += [r for r in fit if matches(model, r.device)]
    idle = [name for name, found in groups.items() if not any(record.judged for record in found)]
    refusing = [name for name in idle if any(record.outcome == "rejected" for record in groups[name])]
    if not refusing and len(idle) == len(groups) and not blocked:
        return [Finding("no kernel's answer was judged")]
    return [Finding(f"{name} rejected every case that it ran, so no answer was judged") for name in refusing]


def _waiver_note(waiver: Waiver, used: int, policy: Policy, troubled: set[str]) -> Finding:
    title = f"the waiver at {waiver.place()} ({waiver.reason})"
    if waiver.expired:
        return Finding(f"{title} expired on {waiver.expires}, and covers nothing")
    if used:
        return Finding(f"{title} covers {counted(used)} until {waiver.expires}")
    named = [case.id for case in policy.cases if waiver.names(case.id)]
    if named and troubled.isdisjoint(named):
        return Finding(f"{title} is unused: all its cases pass, so it can be removed")
    return Finding(f"{title} is unused in this run")
