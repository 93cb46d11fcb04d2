"""A Record as JUnit properties, and back. All of them are per case, since xdist drops those of a whole suite."""

import functools
import math
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import kernelgate
from kernelgate.cases.expansion import Case
from kernelgate.cases.fingerprint import fingerprint, helpers_fingerprint
from kernelgate.model import catalog
from kernelgate.model.errors import first_line, printable
from kernelgate.model.faults import AFTER_AN_EARLIER_CASE
from kernelgate.model.findings import Finding, Origin, without_numbers
from kernelgate.model.records import Omission, Record
from kernelgate.model.verdict import Judged, Timing, Verdict
from kernelgate.report.failures import capped
from kernelgate.spec.plans import Plan

VERSION = "1"  # of the format. A new property needs no new version
_REQUIRED = ("case", "device", "device_type", "evidence", "checks", "failed_checks", "build_id", "definition")


def record_of(case: Case, plan: Plan | None, verdict: Verdict, **fields: Any) -> Record:
    """Of a case that has just run. `fields` are those that only the run knows, such as the seed."""
    if "kernelgate" not in verdict.versions:  # it never reached a device
        verdict = replace(verdict, versions={"kernelgate": kernelgate.__version__})
    omissions = {check: Omission.of(reason, case.device) for check, reason in verdict.not_run.items()}
    record = Record(case.id, case.device, verdict, omissions, **fields)
    if plan:
        record.definition, record.helpers = fingerprint(plan), helpers_fingerprint(plan)
        record.backward, record.elements = plan.backward, plan.most_elements if record.has_failed else 0
    return record


def encode(record: Record) -> list[tuple[str, str]]:
    verdict = record.verdict
    always = {
        "case": record.id,
        "device": verdict.device,
        "device_type": record.device_type,
        "evidence": verdict.evidence,
        "checks": ",".join(sorted(verdict.checks, key=catalog.position)),
        "failed_checks": ",".join(verdict.failed_checks),
        "seed": str(record.seed),
        "digest": verdict.digest,
        "report_version": VERSION,
        "build_id": printable(record.build_id),
        "definition": record.definition,
        "helpers": record.helpers,
    }
    unless_empty = {
        "sources": record.sources,
        "source_files": record.source_files,
        "margin": "" if verdict.margin is None else f"{verdict.margin:.10g}",
        "closest": verdict.closest,
        "refusal": capped(printable(verdict.refusal)) if verdict.evidence == "rejected" else "",
        "backward": record.backward,
        "left_out": ",".join(verdict.left_out) if verdict.skip else "",
        "stand_in": printable(verdict.stand_in),
        "stand_in.judged": str(verdict.is_shape_judged).lower() if verdict.stand_in else "",
        "kernels": printable(" ".join(name.replace(" ", "") for name in verdict.kernels)),
        "after": printable("\n".join(verdict.after)),
        "error": capped(printable((verdict.error or "").partition("\n")[0])),
        "reproduce": printable(record.reproduce),
        "omissions": ",".join(f"{check}={kind}" for check, kind in record.omissions.items()),
    }
    return [*always.items(), *(item for item in unless_empty.items() if item[1]), *_families(record)]


def _families(record: Record) -> Iterator[tuple[str, str]]:
    """The properties that come once for each check, output and so on."""
    verdict = record.verdict
    if fault := record.fault:
        yield from (("cause", fault.cause), ("elements", str(record.elements)))
    for check in verdict.failed_checks:
        yield f"failure.{check}", printable(first_line(verdict.failures[check]))
        if (further := verdict.fault(record.id, check)) and further != fault:
            yield f"cause.{check}", further.cause
    yield from ((f"not_run.{check}", capped(printable(reason))) for check, reason in verdict.not_run.items())
    for output, figures in verdict.figures.items():
        yield from ((f"output.{output}.{name}", f"{value:.10g}") for name, value in figures.items())
    for output, judged in verdict.judged.items():
        yield f"output.{output}.judged", str(judged.elements)
        if judged.why_none:
            yield f"output.{output}.unjudged", judged.why_none
    if verdict.timing and not verdict.findings:
        yield from ((f"time.{name}", f"{value:.10g}") for name, value in verdict.timing._asdict().items())
    yield from ((f"error_map.{name}", text) for name, text in verdict.error_maps.items())
    yield from ((f"version.{name}", version) for name, version in verdict.versions.items())


def decode(properties: Mapping[str, Any], results: Collection[str] = (), message: str = "") -> Record:
    """Raises ValueError. `results` has the testcase's "failure", "error" or "skipped", and `message` their text.

    Where those and the properties disagree, the worse counts: a plugin may fail a case after its verdict, and under
    --policy a waived failure looks like a skip.
    """
    if absent := [name for name in _REQUIRED if name not in properties]:
        raise ValueError(f"it lacks the property {absent[0]!r}")
    families: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, value in properties.items():
        family, member = _split(name)
        families[family][member] = value

    def text(name: str) -> str:
        return sys.intern(properties.get(name, ""))  # most are the same in thousands of records

    failed = _listed(properties["failed_checks"]) or (("run",) if "failure" in results else ())
    figures, judged = _outputs(families["output"])
    margin = float(properties.get("margin", "nan"))
    verdict = Verdict(
        findings=tuple(_finding(check, properties, message) for check in failed),
        error=text("error") or (first_line(message) or "an error" if "error" in results else None),
        skip=message or "no reason is given" if "skipped" in results else None,
        device=text("device"),
        evidence=properties["evidence"],
        checks=_listed(properties["checks"]),
        not_run=_shared(*families["not_run"].items()),
        margin=None if math.isnan(margin) else margin,
        closest=text("closest"),
        digest=properties.get("digest", ""),
        figures=figures,
        judged=judged,
        error_maps=families["error_map"],
        versions=_shared(*families["version"].items()),
        timing=_timing(families["time"]),
        refusal=text("refusal"),
        kernels=_listed(text("kernels"), " "),
        after=_listed(text("after"), "\n"),
        left_out=_listed(text("left_out")),
        stand_in=text("stand_in"),
        is_shape_judged=text("stand_in.judged") == "true",
    )
    plain = {name: text(name) for name in ("build_id", "helpers", "sources", "source_files", "backward", "reproduce")}
    return Record(
        properties["case"],
        text("device_type"),
        verdict,
        _omissions(text("omissions")),
        seed=int(properties.get("seed", 0)),
        definition=properties["definition"],
        elements=int(properties.get("elements", 0)),
        message=message,
        **plain,
    )


def _finding(check: str, properties: Mapping[str, str], message: str) -> Finding:
    """Its origin holds the words of its symptom, so that it has the same symptom as when it was written."""
    said = properties.get(f"failure.{check}", first_line(message))
    cause = properties.get(f"cause.{check}", properties.get("cause", "")).removesuffix(AFTER_AN_EARLIER_CASE)
    words = cause.removeprefix(f"{check}: ") if cause.startswith(f"{check}: ") else without_numbers(said)
    return Finding(check, "reported", None, said, Origin(words))


def _outputs(family: Mapping[str, str]) -> tuple[dict[str, dict[str, float]], dict[str, Judged]]:
    figures: dict[str, dict[str, float]] = {}
    judged = {}
    for name, value in family.items():
        output, figure = _split(name, at_last_dot=True)
        if figure == "judged":
            judged[output] = Judged(int(value), family.get(f"{output}.unjudged", ""))
        elif figure != "unjudged":
            figures.setdefault(output, {})[figure] = float(value)
    return figures, judged


def _timing(family: Mapping[str, str]) -> Timing | None:
    timing = Timing(*(float(family.get(name, 0)) for name in Timing._fields)) if family else None
    return timing if timing and timing.seconds > 0 < timing.copy_rate else None


# These are cached so that records share what they have in common.


@functools.lru_cache(4096)
def _split(name: str, at_last_dot: bool = False) -> tuple[str, str]:
    before, dot, after = name.rpartition(".") if at_last_dot else name.partition(".")
    return (before, after) if dot else ("", name)


@functools.lru_cache(4096)
def _listed(text: str, separator: str = ",") -> tuple[str, ...]:
    return tuple(filter(None, text.split(separator)))


@functools.lru_cache(4096)
def _shared(*items: tuple[str, str]) -> dict[str, str]:
    return dict(items)


@functools.lru_cache(4096)
def _omissions(text: str) -> dict[str, Omission]:
    return {check: Omission(kind) for check, _, kind in (item.partition("=") for item in _listed(text))}
