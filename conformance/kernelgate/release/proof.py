"""Whether each implementation's results, taken together, prove anything.

Refusals, waivers and comparisons of nothing do not. Each required model needs its own proof.
"""

from collections.abc import Iterator, Sequence

from kernelgate.cases import stand_ins
from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import matches
from kernelgate.model import configs
from kernelgate.model.errors import abridged, counted
from kernelgate.model.records import Record
from kernelgate.release.decision import Decision, Remark
from kernelgate.release.policy import Policy
from kernelgate.release.problems import is_left_out
from kernelgate.release.reruns import Rerun
from kernelgate.report import coverage
from kernelgate.report.coverage import DECLINED, NOT_COUNTED, Coverage, Promise, Tally, Trial


def require_proof(policy: Policy, records: dict[str, list[Record]], decision: Decision, rerun: Rerun) -> None:
    """Adds blockers for what was not proved, and notes of outputs that the policy does not ask about."""

    def block(text: str, cases: list[Case], results: list[Record], flags: Sequence[str] = ()) -> None:
        decision.blockers.append(Remark(text, command=rerun.command(cases, flags)))
        for record in results:
            decision.unproven.setdefault(record, []).append(text)

    is_anything_judged = False
    left_out = coverage.by_implementation(policy.left_out)
    for name, cases in policy.implementations.items():
        decision.promises[name] = Promise.of(cases[0])
        results = [record for case in cases for record in records[case.id]]
        ungated = coverage.absent_outputs(cases)
        every_case = [*cases, *left_out.get(name, ())]
        absent, missing = coverage.absent_outputs(every_case), coverage.missing_outputs(every_case)
        decision.notes += [
            Remark(f"{name}: {output} is not gated, since the policy leaves out every case that has it")
            for output in ungated
            if output not in absent
        ]
        if not (possible := [case for case in cases if not is_left_out(records[case.id])]):
            block(f"{name} lacks a feature in every gated case, so no answer was judged", cases, results)
            continue
        with_a_rule = [key for key, out in cases[0].spec.outputs.items() if out.tolerance != {} and not out.scratch]
        excused = coverage.absent_outputs(possible)
        due = [output for output in with_a_rule if output not in excused]
        for model in policy.models(cases[0]):
            title = f"{name} on {model}" if model else name
            found = [r for r in results if policy.accepts(r) and (model is None or matches(model, r.device))]
            if any(record.is_judged for record in found):
                is_anything_judged = True
                covered = Coverage(decision.promises[name], _trials(cases, records, set(found)))
                if lines := covered.lines():
                    decision.proved.append((f"{title}: {lines[0]}", lines[1:]))
                tally = Tally()
                for record in found:
                    tally.add(record.verdict)
                gaps = [*tally.problems(missing, due), _uncompiled(found, cases[0], policy), covered.problem]
                for gap in filter(None, gaps):
                    block(f"{title}: {gap}", cases, found)
                if untuned := _untuned(found, cases[0], policy):
                    block(f"{title}: {untuned}", cases, found, [f"--config={configs.ALL}"])
            elif any(record.outcome == "rejected" for record in found):
                block(f"{title} rejected every case that it ran, so no answer was judged", cases, found)
    if not (decision.blockers or is_anything_judged):
        block("no kernel's answer was judged", policy.cases, [])


def _trials(cases: list[Case], records: dict[str, list[Record]], fit: set[Record]) -> Iterator[Trial]:
    """A refusal counts against a kernel only if its run offered it the simpler forms of the case."""
    for case in cases:
        for record in records[case.id]:
            if record in fit or record.is_left_out:  # a signature is the same on every device
                trial, verdict = Trial.of(case, record.verdict), record.verdict
                if trial.outcome == DECLINED and not verdict.stand_in and stand_ins.has_any(case, verdict.left_out):
                    trial = trial._replace(outcome=NOT_COUNTED)
                yield trial


def _untuned(results: list[Record], case: Case, policy: Policy) -> str | None:
    if never := configs.having(configs.merged(record.verdict.configs for record in results), configs.Status.DEFERRED):
        return f"no gated case judged {counted(len(never), 'config')}: {abridged(never, 3)}"
    is_due = case.kernel.tuner or "configs" in policy.file.require_checks
    if is_due and not any("configs" in (*r.verdict.checks, *r.verdict.not_run) for r in results):
        return "no gated case had the check configs, since none launched a tuner"
    return None


def _uncompiled(results: list[Record], case: Case, policy: Policy) -> str | None:
    must_compile = case.plan().must_compile or "compile" in policy.file.require_checks
    if not must_compile or any("compile" in (*r.verdict.checks, *r.verdict.not_run) for r in results):
        return None
    mend = "it needs `compile: true`, and the policy must keep the cases that are chosen for it"
    return f"no gated case had the check compile; {mend}"
