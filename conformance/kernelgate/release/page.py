"""One HTML page that needs no network. Tables and plots are made here; the browser lists the cases."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2

import kernelgate
from kernelgate.model import configs
from kernelgate.model.errors import counted, told_from
from kernelgate.model.findings import Grade
from kernelgate.model.records import Record
from kernelgate.release.charts import charts_of
from kernelgate.release.decision import Decision
from kernelgate.release.gate import without_a_policy
from kernelgate.release.problems import missing_checks
from kernelgate.release.rows import EMULATED, NO_DEVICE, TONES, Row, cells_of, path_of, rows_of
from kernelgate.report.failures import failure
from kernelgate.report.junit import Reports

_FIGURES = ("max_error", "match_rate", "relative_l2", "spread")  # the columns of case.js
_NOT_FINITE = {"inf": "∞", "nan": "NaN"}
_MEANINGS = {
    Grade.WRONG: "a wrong answer, damage or a crash that no precision is shown to explain",
    Grade.IMPRECISE: "the right formula, in less precision than was declared",
    Grade.LIMITED: "right answers, from a kernel that plainly lacks something",
}


def render(reports: Reports, decision: Decision | None) -> str:
    headline = decision.headline if decision else None
    decision = decision or without_a_policy(reports)
    rows = rows_of(reports, decision)
    if not headline:
        counts = Counter(row.outcome + " emulated" * (row.place.device == EMULATED) for row in rows)
        decision.summary = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    cells = cells_of(rows)
    # A test has too few calls of `check` for a plot of its own.
    plotted = {place: cell for place, cell in cells.items() if not cell.rows[0].is_a_call}
    plotted |= cells_of(row._replace(place=row.place._replace(spec="")) for row in rows if row.is_a_call)
    # Each failure's fault, by its number. The gate may have given a fault a copy of the record.
    faults = {(r.id, r.device): number for number, group in enumerate(decision.faults, 1) for r in group.records}
    faults_by_id: defaultdict[str, set[int]] = defaultdict(set)
    for (identifier, _), number in faults.items():
        faults_by_id[identifier].add(number)
    charts = {
        place: charts_of(cell.rows, decision.promises.get(f"{place.spec}/{place.implementation}"))
        for place, cell in cells.items()
    }
    page = _templates().get_template("page.html")
    return page.render(
        headline=headline or ("FAILED" if decision.blockers else "NO FAILURES"),
        has_a_policy=bool(headline),
        tone="bad" if decision.blockers else "good" if headline and not decision.emulated else "warn",
        decision=decision,
        faults_of=lambda remark: sorted({number for case in remark.cases for number in faults_by_id.get(case, ())}),
        grades=Counter(group.fault.grade or "not judged" for group in decision.faults),
        meanings=_MEANINGS,
        cells=cells,
        plotted=plotted,
        charts={place: own for place, own in charts.items() if own or cells[place].configs},
        specs=list(dict.fromkeys(place.spec for place in cells)),
        columns=sorted({(device in (EMULATED, NO_DEVICE), device, name) for _, name, device in cells}),
        tones=TONES,
        data=_data(rows, decision, faults),
        folder=Path.cwd(),
        versions=_versions(reports),
        version=kernelgate.__version__,
    )


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"counted": counted, "figure": _figure}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "check_circular": False}
    return templates


def _figure(value: float | None) -> str:
    """JSON has no infinity, so the browser gets figures as text."""
    return "" if value is None else _NOT_FINITE.get(text := told_from(value), text)


def _data(rows: list[Row], decision: Decision, faults: dict[tuple[str, str], int]) -> dict[str, Any]:
    """For page.js. What many cases share is given once, and they have its position."""
    remarks = [*decision.blockers, *decision.notes]
    remarks_of: defaultdict[str, list[int]] = defaultdict(list)
    for number, remark in enumerate(remarks):
        for identifier in remark.cases:
            remarks_of[identifier].append(number)
    places = {place: number for number, place in enumerate(dict.fromkeys(row.place for row in rows))}
    tunings: dict[tuple[tuple[str, configs.Status], ...], int] = {(): 0}
    cases = []
    for row in rows:
        case: dict[str, Any] = {
            "id": row.id,
            "place": places[row.place],
            "outcome": row.outcome,
            "blocks": row.blocks,
            "remarks": remarks_of.get(row.id),
            "waiver": decision.waived.get(row.id),
            "message": row.message,
        }
        if record := row.record:
            case |= _details(record)
            case["tuning"] = tunings.setdefault(tuple(record.verdict.configs.items()), len(tunings))
            if record.has_failed:
                case["command"] = decision.command_of(record)
                case["fault"] = TONES[row.outcome] == "bad" and faults.get((row.id, record.device))
        cases.append({key: value for key, value in case.items() if value})
    return {
        "tones": TONES,
        "places": [place._asdict() for place in places],
        "tunings": list(tunings),
        "remarks": [{"text": remark.text, "command": remark.command} for remark in remarks],
        "faults": [group.title for group in decision.faults],
        "cases": cases,
    }


def _details(record: Record) -> dict[str, Any]:
    verdict = record.verdict
    outputs = [
        [name, why_none or f"{count:,}", *map(_figure, map(verdict.figures.get(name, {}).get, _FIGURES))]
        for name, (count, why_none) in sorted(verdict.judged.items())
    ]
    message = record.message or (failure(verdict) if record.has_failed else "")  # as for a `check` that only warned
    lines = [message.replace(f"\nreproduce: {record.reproduce}", "").strip()]
    lines += [f"{check} did not run: {verdict.not_run.get(check, '')}" for check in missing_checks(record)]
    return {
        "grade": verdict.grade(),
        "check": verdict.failed_checks,
        "path": path_of(record),
        "margin": _figure(verdict.margin),
        "closest": verdict.closest,
        "backward": record.backward,
        "refusal": verdict.refusal,
        "message": "\n".join(filter(None, lines)),
        "maps": verdict.error_maps,
        "outputs": outputs,
        "test": record.test,
        "report": record.report,
        "build": record.build_id,
    }


def _versions(reports: Reports) -> dict[str, set[str]]:
    found = {item for record in reports.records for item in record.verdict.versions.items()}
    found |= {("seed", str(record.seed)) for record in reports.records if not record.test}
    versions: defaultdict[str, set[str]] = defaultdict(set)
    for name, value in (*found, *(("build id", build) for build in reports.builds)):
        if value:
            versions[name.replace("_", " ")].add(value)
    return versions
