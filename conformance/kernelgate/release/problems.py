"""What keeps one case from having passed, by a policy."""

from collections.abc import Iterator

from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import matches
from kernelgate.model import catalog
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.release.cover import Cover
from kernelgate.release.decisions import Problem
from kernelgate.release.definitions import Definition
from kernelgate.release.policy import Policy
from kernelgate.release.records import Record
from kernelgate.release.staleness import Staleness


def failures_of(case: Case, records: list[Record], definition: Definition, staleness: Staleness) -> Iterator[Problem]:
    """Any failure counts, wherever it happened."""
    for record in records:
        if record.definition != definition.own and record.definition:
            yield Problem("came from an older or different spec or oracle", None, record.run.device)
        elif record.run.properties.get("helpers", "") not in ("", definition.helpers):  # 0.1.0 did not record them
            yield Problem("came from before a change to a file that the oracle imports", None, record.run.device)
        elif stale := staleness.problem(case, record):
            yield stale
        elif record.run.outcome == "error" or not record.definition:
            yield Problem(f"could not be judged{record.run.where}: an error", None, record.run.device)
        else:
            yield from (
                Problem(f"failed {check}{record.run.where}", check, record.run.device)
                for check in record.run.failed_checks
            )


def shortfalls_of(case: Case, records: list[Record], policy: Policy, cover: Cover) -> Iterator[Problem]:
    """Each required device needs a whole pass."""
    if is_left_out(records):
        return
    models: list[str | None] = [node.text for node in policy.file.devices.get(case.device, ())]
    for model in models or [None]:
        yield from _shortfall(case, records, model, policy, cover)


def is_left_out(records: list[Record]) -> bool:
    """A signature is the same on every device, so one machine's word is enough."""
    return any(record.run.left_out for record in records) and all(record.run.outcome == "skipped" for record in records)


def _shortfall(case: Case, records: list[Record], model: str | None, policy: Policy, cover: Cover) -> list[Problem]:
    hardware = policy.file.evidence == "hardware"
    here = [record for record in records if model is None or matches(model, record.run.device)]
    ran = [r for r in here if r.run.outcome != "skipped" and not (hardware and r.run.emulated)]
    on = f" on {model}" if model else ""
    if ran:
        missing, best = min(((record.run.missing_checks, record) for record in ran), key=lambda pair: len(pair[0]))
        # Required checks may be spread over several runs, such as one for each sanitizer.
        # `compile` is for a few cases alone, so proving.py looks for it.
        required = [name for name in policy.file.require_checks if name not in (*missing, "compile")]
        unmet = [name for name in required if _is_lacking(catalog.BY_NAME[name], ran)]
        unmet = [name for name in unmet if not cover.stands_in(name, ran)]
        return [
            *(
                Problem(f"did not run the check {check}{on}{_because(best, check)}", check, best.run.device)
                for check in missing
            ),
            *(Problem(f"did not run the required check {check}{on}", check, best.run.device) for check in unmet),
        ]
    device = here[0].run.device if here else model
    if any(record.run.emulated and record.run.outcome != "skipped" for record in here):
        return [Problem("ran only emulated, and the policy needs hardware", None, device)]
    if here:
        reason, colon, detail = here[0].message.partition("\n")[0].partition(": ")
        return [Problem(f"skipped{on}: {reason}", None, device, colon + detail)]
    hint = "run with --large" if case.large else "is a shard missing?"
    return [Problem(f"had no result{on}: {hint}", None, device, is_missing=True)]


def _because(record: Record, check: str) -> str:
    reason = record.run.why_not_run(check)
    return f" ({reason[:200]})" if reason.startswith(INCONCLUSIVE) else ""


def _is_lacking(check: catalog.Check, records: list[Record]) -> bool:
    """Whether a case should have had this check, and none of its runs did."""
    is_owed = any(record.run.owes(check) and check.suits(record.run.device_type) for record in records)
    return is_owed and not any(check.name in record.run.checks for record in records)
