"""One HTML page that needs no network. Tables and plots are made here; the browser lists the cases."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

import kernelgate
from kernelgate.cases.selection import matches
from kernelgate.model.errors import counted
from kernelgate.model.findings import Grade, without_numbers
from kernelgate.model.records import Record
from kernelgate.release.decision import Decision
from kernelgate.release.gate import without_a_policy
from kernelgate.release.problems import missing_checks
from kernelgate.report.junit import Reports

_BINS = 10  # of margins from 0 to 1; one more holds exact zeros, and one those beyond
_FIGURES = ("max_error", "match_rate", "relative_l2", "spread")  # the columns of case.js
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
    """A result, or one that is missing."""

    id: str
    device: str
    outcome: str
    record: Record | None
    blocks: list[str]  # why it does, in words

    @property
    def cell(self) -> tuple[str, str, str]:
        spec, implementation, *_ = *self.id.split("/"), ""
        return spec, implementation, self.device


class Cell:
    """What the page says of one implementation on one device."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.bins = [0] * (_BINS + 2)
        self.worst = 0.0
        self.blocks = False
        self.paths: Counter[str] = Counter()  # the device kernels of a call -> cases
        self.refusals: defaultdict[str, list[str]] = defaultdict(list)  # those that differ only in numbers
        self.gradients: Counter[str] = Counter()  # what is said of the backward pass -> cases
        self.spreads: defaultdict[str, list[float]] = defaultdict(list)  # by output

    def add(self, row: Row) -> None:
        self.counts[row.outcome] += 1
        self.blocks |= bool(row.blocks) or TONES[row.outcome] == "bad"
        if row.record:
            self._add_record(row.record)

    def _add_record(self, record: Record) -> None:
        verdict = record.verdict
        if (margin := verdict.margin) is not None:
            self.bins[_BINS + 1 if margin > 1 else math.ceil(max(margin, 0) * _BINS)] += 1
            self.worst = max(self.worst, margin)
        if verdict.kernels:
            self.paths[_path(record)] += 1
        if verdict.refusal:
            self.refusals[without_numbers(verdict.refusal)].append(verdict.refusal)
        if record.backward and record.is_judged:
            self.gradients[record.backward] += 1
        for output, figures in verdict.figures.items():
            if 0 < figures.get("spread", 0) < 1:
                self.spreads[output].append(figures["spread"])

    @property
    def outcomes(self) -> list[tuple[str, int]]:
        return [(outcome, self.counts[outcome]) for outcome in TONES if outcome in self.counts]

    @property
    def bits(self) -> dict[str, tuple[float, float]]:
        """For each output under `auto`: the fewest bits that rounding leaves right in a case, and the median."""
        return {
            name: (-math.log2(max(spreads)), -math.log2(statistics.median(spreads)))
            for name, spreads in self.spreads.items()
        }


def render(reports: Reports, decision: Decision | None) -> str:
    headline = decision.headline if decision else None
    decision = decision or without_a_policy(reports)
    rows = [_row(record, decision) for record in reports.records]
    rows += _missing(rows, decision)
    if not headline:
        counts = Counter(f"{row.outcome} emulated" if row.device == EMULATED else row.outcome for row in rows)
        decision.summary = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    cells: defaultdict[tuple[str, str, str], Cell] = defaultdict(Cell)
    for row in rows:
        cells[row.cell].add(row)
    blocked = {spec for (spec, _, _), cell in cells.items() if cell.blocks}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["counted"] = counted
    return templates.get_template("page.html").render(
        headline=headline or ("FAILED" if decision.blockers else "NO FAILURES"),
        tone="bad" if decision.blockers else "good" if headline and not decision.emulated else "warn",
        decision=decision,
        cells=dict(sorted(cells.items())),
        specs=sorted({spec for spec, _, _ in cells}, key=lambda spec: (spec not in blocked, spec)),
        columns=sorted({(device in (EMULATED, NO_DEVICE), device, name) for _, name, device in cells}),
        tones=TONES,
        data=_data(rows, decision),
        versions=_versions(reports),
        version=kernelgate.__version__,
    )


def _row(record: Record, decision: Decision) -> Row:
    blocks = [problem.words + problem.detail for problem in decision.problems_of(record)]
    blocks += decision.unproven.get(record, [])
    outcome: str = record.outcome
    if record.has_failed:
        outcome = "waived" if record.id in decision.waived else UNGATED if record.id in decision.outside else outcome
    elif blocks:
        outcome = "blocking skip" if outcome == "skipped" else "unproven"
    else:
        outcome = "left out" if record.is_left_out else "refused" if outcome == "rejected" else outcome
    device = EMULATED if record.is_emulated else NO_DEVICE if record.device == "none" else record.device
    return Row(record.id, device, outcome, record, blocks)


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


def _data(rows: list[Row], decision: Decision) -> dict[str, Any]:
    """For page.js. A blocker's command can be long, so each is given once, under `reruns`."""
    faults = {(r.id, r.device): number for number, group in enumerate(decision.faults, 1) for r in group.records}
    reruns = [remark for remark in decision.blockers if remark.command]
    rerun_of = {case: number for number, remark in enumerate(reruns) for case in remark.cases}
    cases = []
    for row in rows:
        case: dict[str, Any] = {"id": row.id, "device": row.device, "outcome": row.outcome, "blocks": row.blocks}
        case["waiver"] = decision.waived.get(row.id)
        if record := row.record:
            case |= _details(record)
            case["fault"] = TONES[row.outcome] == "bad" and faults.get((row.id, record.device))
        case = {key: value for key, value in case.items() if value}
        cases.append(case | {"rerun": rerun_of[row.id]} if row.blocks and row.id in rerun_of else case)
    return {"tones": list(TONES.items()), "grades": list(Grade), "cases": cases, "reruns": [r.command for r in reruns]}


def _details(record: Record) -> dict[str, Any]:
    """Figures are text, since JSON has no infinity."""
    verdict, outputs = record.verdict, []
    for name, (count, why_none) in sorted(verdict.judged.items()):
        figures = [verdict.figures.get(name, {}).get(figure, "") for figure in _FIGURES]
        outputs.append([name, why_none or f"{count:,}", *map(str, figures)])
    lines = [record.message.replace(f"\nreproduce: {record.reproduce}", "").strip()]
    lines += [f"{check} did not run: {verdict.not_run.get(check, '')}" for check in missing_checks(record)]
    return {
        "grade": verdict.grade(),
        "check": verdict.failed_checks,
        "path": _path(record),
        "margin": verdict.margin is not None and str(verdict.margin),
        "closest": verdict.closest,
        "backward": record.backward,
        "refusal": verdict.refusal,
        "command": record.reproduce,
        "message": "\n".join(filter(None, lines)),
        "maps": verdict.error_maps,
        "outputs": outputs,
    }


def _path(record: Record) -> str:
    return " ".join(sorted(set(record.verdict.kernels)))


def _versions(reports: Reports) -> dict[str, set[str]]:
    versions: defaultdict[str, set[str]] = defaultdict(set)
    for record in reports.records:
        for name, value in (*record.verdict.versions.items(), ("seed", record.seed), ("build id", record.build_id)):
            if value != "":
                versions[name.replace("_", " ")].add(str(value))
    return versions
