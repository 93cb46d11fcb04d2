"""One HTML page that needs no network. Tables and plots are made here; the browser lists the cases."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2

import kernelgate
from kernelgate.model.errors import counted
from kernelgate.release.cells import Cell, path_of
from kernelgate.release.decisions import Decision, Remark
from kernelgate.release.gate import faults_of, report_blockers
from kernelgate.release.records import Circumstances
from kernelgate.release.reports import Reports
from kernelgate.release.rows import EMULATED, NO_DEVICE, TONES, Row, rows


def _without_policy(reports: Reports, build_id: str | None) -> Decision:
    failed = [record for record in reports.records if record.run.outcome in ("failed", "error")]
    blockers = report_blockers(reports, build_id)
    blockers += [Remark(f"the gate that merged these reports blocked the release: {why}") for why in reports.blocked]
    if ids := dict.fromkeys([*(record.id for record in failed), *sorted(reports.other_failures)]):
        blockers.append(Remark(f"{counted(len(ids))} did not pass", tuple(ids)))
    if not any(record.run.judged for record in reports.records):
        blockers.append(Remark("no kernel's answer was judged"))
    decision = Decision(blockers)
    decision.faults = faults_of(failed, reports, decision)
    counts = Counter(
        f"{row.outcome} emulated" if row.device == EMULATED else row.outcome for row in rows(reports, decision)
    )
    decision.summary = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    decision.notes = [
        Remark("No policy was given, so this is not a release verdict: missing, skipped and stale cases go unnoticed.")
    ]
    return decision


def render(reports: Reports, decision: Decision | None, build_id: str | None = None) -> str:
    headline = decision.headline if decision else None
    decision = decision or _without_policy(reports, build_id)
    cells: defaultdict[tuple[str, str, str], Cell] = defaultdict(Cell)
    for row in (every := rows(reports, decision)):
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
        data=_data(every, decision),
        versions=_versions(reports),
        version=kernelgate.__version__,
    )


def _data(every: list[Row], decision: Decision) -> dict[str, Any]:
    """For page.js. What results share is given once, under `runs`."""
    runs: dict[Circumstances, int] = {}
    fault_of = {
        (failure.id, failure.properties["device"]): number
        for number, fault in enumerate(decision.faults, 1)
        for failure in fault.failures
    }
    commands = {case: remark.command for remark in decision.blockers for case in remark.cases if remark.command}
    reruns = {command: number for number, command in enumerate(dict.fromkeys(commands.values()))}
    cases = []
    for row in every:
        case: dict[str, Any] = {"blocks": row.blocks, "waiver": decision.waived.get(row.id)}
        if record := row.record:
            case |= {"own": record.own, "message": record.message.partition("\nreproduce: ")[0].strip()}
            case |= {"fault": fault_of.get((row.id, record.run.device))} if TONES[row.outcome] == "bad" else {}
        case = {key: value for key, value in case.items() if value}
        case |= {"run": runs.setdefault(record.run, len(runs))} if record else {}
        case |= {"rerun": reruns[commands[row.id]]} if row.blocks and row.id in commands else {}
        cases.append({"id": row.id, "device": row.device, "outcome": row.outcome} | case)
    return {"tones": list(TONES.items()), "cases": cases, "runs": list(map(_shared, runs)), "reruns": list(reruns)}


def _shared(run: Circumstances) -> dict[str, Any]:
    return {
        "failed": run.failed_checks,
        "path": path_of(run),
        "notRun": [f"{check} did not run: {run.why_not_run(check)}" for check in run.missing_checks],
        "closest": run.properties.get("closest", ""),
        "backward": run.properties.get("backward", ""),
    }


def _versions(reports: Reports) -> dict[str, set[str]]:
    versions: defaultdict[str, set[str]] = defaultdict(set)
    for run in {record.run for record in reports.records}:
        for name, value in run.properties.items():
            if name.startswith("version.") or (name in ("seed", "build_id") and value):
                versions[name.removeprefix("version.").replace("_", " ")].add(value)
    return versions
