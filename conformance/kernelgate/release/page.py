"""One HTML page that needs no network. Tables and plots are made here; the browser lists the cases."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

import kernelgate
from kernelgate.errors import counted
from kernelgate.release.gate import Decision, Remark, report_blockers
from kernelgate.release.reports import Record, Reports

_BINS = 10  # of margins from 0 to 1; one more holds exact zeros, and one those beyond


@dataclass
class _Cell:
    counts: Counter[str] = field(default_factory=Counter)
    bins: list[int] = field(default_factory=lambda: [0] * (_BINS + 2))
    worst: float = 0.0

    def add(self, record: Record, outcome: str) -> None:
        self.counts[outcome] += 1
        if (margin := record.margin) is not None:
            self.bins[_BINS + 1 if margin > 1 else max(int(-(-margin * _BINS // 1)), 0)] += 1
            self.worst = max(self.worst, margin)


def _without_policy(reports: Reports) -> Decision:
    failed = {record.id: None for record in reports.records if record.outcome in ("failed", "error")}
    failed |= dict.fromkeys(sorted(reports.other_failures))
    blockers = report_blockers(reports)
    if failed:
        blockers.append(Remark(f"{counted(len(failed))} did not pass", tuple(failed)))
    if not any(record.judged for record in reports.records):
        blockers.append(Remark("no kernel's answer was judged"))
    counts = Counter(f"{r.outcome} emulated" if r.emulated and r.judged else r.outcome for r in reports.records)
    notes = [Remark("No policy was given, so this is not a release verdict: missing and skipped cases go unnoticed.")]
    return Decision(blockers, notes, ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))


def render(reports: Reports, decision: Decision | None) -> str:
    headline = decision.headline if decision else None
    decision = decision or _without_policy(reports)
    cells: defaultdict[tuple[str, str, str], _Cell] = defaultdict(_Cell)
    cases: list[list[Any]] = []
    for record in reports.records:
        spec, implementation, *_ = *record.id.split("/"), ""
        device = "emulated" if record.emulated else "no device" if record.device == "none" else record.device
        outcome = "waived" if record.id in decision.waived and record.outcome in ("failed", "error") else record.outcome
        cells[spec, implementation, device].add(record, outcome)
        cases.append([record.id, spec, implementation, device, outcome, record.properties.get("margin", "")])
        if record.outcome != "passed" or record.missing_checks:
            cases[-1].append(_details(record, decision.waived.get(record.id, "")))
    versions: defaultdict[str, set[str]] = defaultdict(set)
    for record in reports.records:
        for name, value in record.properties.items():
            if name.startswith("version.") or (name in ("seed", "build_id") and value):
                versions[name.removeprefix("version.").replace("_", " ")].add(value)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return templates.get_template("page.html").render(
        headline=headline or ("FAILED" if decision.blockers else "NO FAILURES"),
        tone="bad" if decision.blockers else "good" if headline and not decision.emulated else "unproven",
        decision=decision,
        cells=dict(sorted(cells.items())),
        specs=sorted({spec for spec, _, _ in cells}),
        columns=sorted({(device in ("emulated", "no device"), device, name) for _, name, device in cells}),
        cases=cases,
        versions=versions,
        version=kernelgate.__version__,
    )


def _details(record: Record, waiver: str) -> dict[str, Any]:
    properties = record.properties
    skipped = [f"{check} did not run: {record.why_not_run(check)}" for check in record.missing_checks]
    return {
        "checks": record.failed_checks,
        "message": "\n".join([record.message.partition("\nreproduce: ")[0].strip(), *skipped]).strip(),
        "waiver": waiver,
        "command": properties.get("reproduce", ""),
        "maps": {name.partition(".")[2]: value for name, value in properties.items() if name.startswith("error_map.")},
    }
