"""What keeps one case from having passed, by a policy."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import matches
from kernelgate.model import catalog
from kernelgate.model.errors import first_line
from kernelgate.model.records import Omission, Record
from kernelgate.release.decision import Problem
from kernelgate.release.policy import Policy
from kernelgate.spec.vocabulary import SANITIZERS


class Cover:
    """A clean run of a sanitizer stands for the other cases of its implementation that launch the same kernels."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._clean = {
            (tool, self._key(record))
            for record in records
            # An empty case may launch the same kernels, and leave them nothing to do.
            if record.verdict.kernels and {count for count, _ in record.verdict.judged.values()} != {0}
            for tool in SANITIZERS
            if tool in record.verdict.checks and tool not in record.verdict.failures
        }
        self.used: defaultdict[str, dict[str, None]] = defaultdict(dict)  # for each tool, the cases that relied on it

    def stands_in(self, tool: str, runs: list[Record]) -> bool:
        """For the runs of one case, none of which had the tool."""
        if is_covered := all((tool, self._key(record)) in self._clean for record in runs):
            self.used[tool][runs[0].id] = None
        return is_covered

    @staticmethod
    def _key(record: Record) -> tuple[object, ...]:
        return record.implementation, record.device, frozenset(record.verdict.kernels)


def failures_of(record: Record) -> list[Problem]:
    """Any failure counts, wherever it happened."""
    if record.outcome == "error" or not (record.definition or record.test):
        return [Problem(f"could not be judged{record.where}: an error", None, record.device)]
    return [Problem(f"failed {check}{record.where}", check, record.device) for check in record.verdict.failed_checks]


def is_left_out(records: list[Record]) -> bool:
    """A signature is the same on every device, so one machine's word is enough."""
    return any(record.is_left_out for record in records) and all(record.outcome == "skipped" for record in records)


def shortfalls(case: Case, records: list[Record], model: str | None, policy: Policy, cover: Cover) -> Iterator[Problem]:
    """What the case lacks of a whole pass, on a model that the policy requires or else on any."""
    here = [record for record in records if model is None or matches(model, record.device)]
    ran = [record for record in here if record.outcome != "skipped"]
    on = f" on {model}" if model else ""
    if fit := list(filter(policy.accepts, ran)):
        missing, best = min(((missing_checks(record), record) for record in fit), key=lambda pair: len(pair[0]))
        for check in missing:
            is_inconclusive = best.omissions.get(check) is Omission.INCONCLUSIVE
            because = f" ({first_line(best.verdict.not_run.get(check, ''))})" if is_inconclusive else ""
            yield Problem(f"did not run the check {check}{on}{because}", check, best.device)
        # Required checks may be spread over several runs, such as one for each sanitizer.
        # `compile` and `configs` are not for every case, so proof.py looks for them.
        for check in policy.file.require_checks:
            is_due = check not in (*missing, "compile", "configs")
            if is_due and _is_lacking(check, fit) and not cover.stands_in(check, fit):
                yield Problem(f"did not run the required check {check}{on}", check, best.device)
    elif ran:
        yield Problem("ran only emulated, and the policy needs hardware", None, here[0].device)
    elif here:
        yield Problem(f"skipped{on}", None, here[0].device, ": " + here[0].message.partition("\n")[0])
    else:
        hint = "run with --large" if case.large else "is a shard missing?"
        yield Problem(f"had no result{on}: {hint}", None, model, is_missing=True)


def missing_checks(record: Record) -> list[str]:
    """Those that its kernelgate had and its device allows, but that did not run."""
    others = _others(tuple(record.verdict.checks), tuple(record.verdict.not_run), record.device_type)
    lacked = [check.name for check in others if _applies(check, record)]
    return [check for check in lacked if check not in newer_checks(record) and _owes(record, check)]


@functools.lru_cache(256)
def _others(ran: tuple[str, ...], not_run: tuple[str, ...], device_type: str) -> list[catalog.Check]:
    """Those that did not run, and that could apply. For most records there is none."""
    possible = (c for c in catalog.CHECKS if (c.name in not_run if c.is_on_request else c.suits(device_type)))
    return [check for check in possible if check.name not in ran]


def newer_checks(record: Record) -> list[str]:
    """Those that its device allows, but that its kernelgate did not have yet."""
    newer = catalog.newer_than(record.verdict.versions.get("kernelgate", ""))
    return [check.name for check in newer if _applies(check, record)]


def _applies(check: catalog.Check, record: Record) -> bool:
    omission = record.omissions.get(check.name)
    if check.is_on_request:
        return check.name in record.verdict.not_run and not (record.is_emulated and omission is Omission.EMULATION)
    if check.needs is None:
        return True
    if not check.suits(record.device_type) or record.is_emulated:
        return False
    # These two are known to have streams and graphs. Of any other type, the worker's word is taken.
    return record.device_type in ("cuda", "npu") or omission is not Omission.DEVICE


def _owes(record: Record, check: str) -> bool:
    """False if the kernel gave no answer, or if a failure of this case kept the check from running."""
    if record.outcome != "failed":
        return record.outcome == "passed"
    if check in record.verdict.not_run:
        return record.omissions.get(check) in (Omission.SPEC, Omission.INCONCLUSIVE, None)
    return "run" not in record.verdict.failures


def _is_lacking(check: str, records: list[Record]) -> bool:
    """Whether a case should have had this check, and none of its runs did."""
    is_owed = any(_owes(record, check) and catalog.BY_NAME[check].suits(record.device_type) for record in records)
    return is_owed and not any(check in record.verdict.checks for record in records)
