"""A line of the page for each result, and for each result that is missing."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kernelgate.cases.selection import matches
from kernelgate.release.decisions import Decision
from kernelgate.release.records import Record
from kernelgate.release.reports import Reports

EMULATED, NO_DEVICE = "emulated", "no device"
UNGATED = "failed outside the policy"
# The outcomes as the page names them, worst first, each with its colour.
TONES = {
    "failed": "bad",
    "error": "bad",
    "no result": "bad",
    "blocking skip": "bad",
    "unproven": "bad",
    "waived": "warn",
    UNGATED: "warn",
    "skipped": "dim",
    "left out": "dim",
    "refused": "dim",
    "passed": "good",
}


class Row(NamedTuple):
    id: str
    device: str
    outcome: str
    record: Record | None
    blocks: list[str]  # why it does, in words

    @property
    def cell(self) -> tuple[str, str, str]:
        spec, implementation, *_ = *self.id.split("/"), ""
        return spec, implementation, self.device


def rows(reports: Reports, decision: Decision) -> list[Row]:
    found = [_of_record(record, decision) for record in reports.records]
    return [*found, *_missing(found, decision)]


def _of_record(record: Record, decision: Decision) -> Row:
    run = record.run
    problems = [problem.words + problem.detail for problem in decision.problems_of(record)]
    problems += decision.unproven.get(record, [])
    outcome: str
    if run.outcome in ("failed", "error"):
        outcome = (
            "waived" if record.id in decision.waived else UNGATED if record.id in decision.outside else run.outcome
        )
    elif problems:
        outcome = "blocking skip" if run.outcome == "skipped" else "unproven"
    else:
        outcome = "left out" if run.left_out else "refused" if run.outcome == "rejected" else run.outcome
    device = EMULATED if run.emulated else NO_DEVICE if run.device == "none" else run.device
    return Row(record.id, device, outcome, record, problems)


def _missing(present: list[Row], decision: Decision) -> Iterator[Row]:
    """Each goes in the cell that would otherwise look complete, if there is just one."""
    devices: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for row in present:
        devices[row.cell[:2]].add(row.device)
    for identifier, problems in decision.blocking.items():
        for problem in (problem for problem in problems if problem.is_missing):
            row = Row(identifier, problem.device or NO_DEVICE, "no result", None, [problem.words])
            fitting = [device for device in devices[row.cell[:2]] if matches(problem.device or "*", device)]
            yield row._replace(device=fitting[0]) if len(fitting) == 1 else row
