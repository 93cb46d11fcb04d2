"""Whether each implementation's results, taken together, prove anything.

Refusals, waivers and comparisons of nothing do not. Each required model needs its own proof.
"""

from kernelgate.cases import stand_ins
from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import matches
from kernelgate.release.decisions import Decision, Remark
from kernelgate.release.policy import Policy
from kernelgate.release.problems import is_left_out
from kernelgate.release.records import Record
from kernelgate.release.rerunning import Rerun
from kernelgate.report import proof
from kernelgate.report.coverage import DECLINED, NOT_COUNTED, Coverage, Promise, Trial


def require_proof(policy: Policy, records: dict[str, list[Record]], decision: Decision, rerun: Rerun) -> list[Remark]:
    """Adds blockers for what was not proved. Gives notes of outputs that the policy does not ask about."""

    def block(text: str, cases: list[Case], results: list[Record]) -> None:
        decision.blockers.append(Remark(text, command=rerun.command(cases)))
        for record in results:
            decision.unproven.setdefault(record, []).append(text)

    notes, is_anything_judged = [], False
    left_out = proof.by_implementation(policy.left_out)
    for name, cases in proof.by_implementation(policy.cases).items():
        results = [record for case in cases for record in records[case.id]]
        fit = [record for record in results if not (record.run.emulated and policy.file.evidence == "hardware")]
        ungated = proof.absent_outputs(cases)
        absent = proof.absent_outputs([*cases, *left_out.get(name, ())])
        notes += [
            Remark(f"{name}: {output} is not gated, since the policy leaves out every case that has it")
            for output in ungated
            if output not in absent
        ]
        if not (possible := [case for case in cases if not is_left_out(records[case.id])]):
            block(f"{name} lacks a feature in every gated case, so no answer was judged", cases, results)
            continue
        excused = proof.absent_outputs(possible) if len(possible) < len(cases) else ungated
        due = [output for output in proof.outputs_with_a_rule(cases[0]) if output not in excused]
        for model in [node.text for node in policy.file.devices.get(cases[0].device, ())] or ["*"]:
            title = name if model == "*" else f"{name} on {model}"
            found = [record for record in fit if matches(model, record.run.device)]
            if any(record.run.judged for record in found):
                is_anything_judged = True
                covered = _coverage(cases, records, set(found))
                if lines := covered.lines():
                    decision.proved.append((f"{title}: {lines[0]}", lines[1:]))
                gaps = [*_gaps(found, absent, due), *_uncompiled(found, cases[0], policy), covered.problem]
                for gap in filter(None, gaps):
                    block(f"{title}: {gap}", cases, found)
            elif any(record.run.outcome == "rejected" for record in found):
                block(f"{title} rejected every case that it ran, so no answer was judged", cases, found)
    if not (decision.blockers or is_anything_judged):
        block("no kernel's answer was judged", policy.cases, [])
    return notes


def _coverage(cases: list[Case], records: dict[str, list[Record]], fit: set[Record]) -> Coverage:
    coverage = Coverage(Promise.of(cases[0]))
    for case in cases:
        for record in records[case.id]:
            if record in fit or record.run.left_out:  # a signature is the same on every device
                coverage.add(_trial(case, record))
    return coverage


def _trial(case: Case, record: Record) -> Trial:
    """A refusal counts against a kernel only if its run offered it the simpler forms of the case."""
    trial = Trial.of(case, properties := record.properties)
    if trial.outcome == DECLINED and "stand_in" not in properties and stand_ins.has_any(case, record.run.left_out):
        return trial._replace(outcome=NOT_COUNTED)
    return trial


def _gaps(results: list[Record], absent: dict[str, str], due: list[str]) -> list[str]:
    tally = proof.Tally()
    for record in results:
        tally.add(record.own)
    return list(tally.problems(absent, due))


def _uncompiled(results: list[Record], case: Case, policy: Policy) -> list[str]:
    must_compile = case.plan().must_compile or "compile" in policy.file.require_checks
    if not must_compile or any("compile" in r.run.checks or r.run.why_not_run("compile") for r in results):
        return []
    mend = "it needs `compile: true`, and the policy must keep the cases that are chosen for it"
    return [f"no gated case had the check compile; {mend}"]
