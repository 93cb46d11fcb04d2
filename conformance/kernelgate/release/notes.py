"""What a verdict points out, and does not block on."""

from collections import defaultdict
from collections.abc import Iterator

from kernelgate.model.errors import counted
from kernelgate.release.decisions import Remark
from kernelgate.release.policy import Policy, Waiver
from kernelgate.release.records import Record
from kernelgate.report import proof


def of_newer_checks(policy: Policy, records: dict[str, list[Record]]) -> list[Remark]:
    """Say which checks the cases lack because their reports are older than those checks."""
    cases: defaultdict[str, list[str]] = defaultdict(list)
    for case in policy.cases:
        answered = [record for record in records[case.id] if record.run.judged]
        lacking = [
            check.name
            for check in (answered[0].run.newer_checks if answered else ())
            if check.name not in policy.file.require_checks and all(check in r.run.newer_checks for r in answered)
        ]
        if lacking:
            cases[", ".join(lacking)].append(case.id)
    advice = "a policy's `require_checks` makes that a blocker"
    return [
        Remark(f"{counted(len(ids))} ran under an older kernelgate, which lacked {names}; {advice}", tuple(ids))
        for names, ids in cases.items()
    ]


def of_backward_passes(policy: Policy, records: dict[str, list[Record]]) -> Iterator[Remark]:
    for name, cases in proof.by_implementation(policy.cases).items():
        said = {record.run.properties.get("backward", "") for case in cases for record in records[case.id]}
        yield from (Remark(f"{name}: its backward pass is {words}") for words in sorted(said - {"", "deterministic"}))


def of_features(policy: Policy, records: dict[str, list[Record]]) -> Iterator[Remark]:
    for name, cases in proof.by_implementation(policy.cases).items():
        needing: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for record in (record for case in cases for record in records[case.id]):
            for feature in record.run.left_out:
                needing[feature][record.id] = None
        for feature, ids in needing.items():
            yield Remark(f"{name} lacks `{feature}`, which leaves out {counted(len(ids))}", tuple(ids))


def of_waiver(waiver: Waiver, used: int, policy: Policy, troubled: set[str]) -> Remark:
    title = f"the waiver at {waiver.place()} ({waiver.reason})"
    if waiver.expired:
        return Remark(f"{title} expired on {waiver.expires}, and covers nothing")
    if used:
        return Remark(f"{title} covers {counted(used)} until {waiver.expires}")
    named = [case.id for case in policy.cases if waiver.names(case.id)]
    if named and troubled.isdisjoint(named):
        return Remark(f"{title} is unused: all its cases pass, so it can be removed")
    return Remark(f"{title} is unused in this run")
