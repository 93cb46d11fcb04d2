"""A Record as JUnit properties, and back. All of them are per case, since xdist drops those of a whole suite."""

import functools
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import kernelgate
from kernelgate.model import catalog
from kernelgate.model.configs import Status, having, judged_count
from kernelgate.model.errors import first_line, printable
from kernelgate.model.findings import AFTER_AN_EARLIER_CASE, Finding, Grade, Origin, without_numbers
from kernelgate.model.records import Omission, Record
from kernelgate.model.verdict import Judged, Timing, Verdict
from kernelgate.report.failures import capped

VERSION = "1"  # of the format. A new property needs no new version
_REQUIRED = ("case", "device", "device_type", "evidence", "checks", "failed_checks", "build_id", "definition")
_EVEN_IF_EMPTY = (*_REQUIRED, "digest", "helpers")
_ONLY_LIMITS = {"thread": ("a call from a new thread raised",), "graph": ("graph capture raised",)}

# Thousands of records hold the same values. Reading them through a cache, or interning them, lets them share one copy.
_cached = functools.lru_cache(4096)
_partition, _rpartition = _cached(str.partition), _cached(str.rpartition)
_shared = _cached(lambda *items: dict(items))


class _Spelling(NamedTuple):
    read: Callable[[str], Any] = sys.intern
    write: Callable[[Any], str] = str


def _list(separator: str, order: Callable[[Collection[str]], Collection[str]] = tuple) -> _Spelling:
    read = _cached(lambda text: tuple(filter(None, text.split(separator))))
    return _Spelling(read, lambda items: separator.join(order(items)))


_TEXT = _Spelling()
_FIGURE = _Spelling(lambda text: None if math.isnan(value := float(text)) else value, "{:.10g}".format)
_CHECKS = _list(",", lambda checks: sorted(checks, key=catalog.position))

# The properties that have the name of a field. To record another field, add its line here.
_OF_THE_VERDICT = {
    "device": _TEXT,
    "evidence": _TEXT,
    "checks": _CHECKS,
    "digest": _TEXT,
    "margin": _FIGURE,
    "closest": _TEXT,
    "refusal": _Spelling(write=capped),
    "left_out": _list(","),
    "stand_in": _TEXT,
    "kernels": _list(" ", lambda names: [name.replace(" ", "") for name in names]),
    "after": _list("\n"),
    "error": _Spelling(write=lambda error: capped(error.partition("\n")[0])),
}
_OF_THE_RECORD = {
    **dict.fromkeys(("device_type", "build_id", "definition", "helpers", "sources", "source_files"), _TEXT),
    "seed": _Spelling(int),
    "elements": _Spelling(int),
    "backward": _TEXT,
    "reproduce": _TEXT,
    "folder": _TEXT,
    "case_timeout": _FIGURE,
    "omissions": _Spelling(
        _cached(lambda text: {check: Omission(kind) for check, kind in re.findall("([^,=]+)=([^,]*)", text)}),
        lambda omissions: ",".join(f"{check}={kind}" for check, kind in omissions.items()),
    ),
}


def record_of(identifier: str, device_type: str, verdict: Verdict) -> Record:
    """What a report keeps of a verdict."""
    verdict = replace(
        verdict,
        versions={"kernelgate": kernelgate.__version__} | verdict.versions,  # even if it reached no device
        refusal=verdict.refusal if verdict.evidence == "rejected" else "",
        left_out=verdict.left_out if verdict.skip else (),
    )
    omissions = {check: Omission.of(reason, device_type) for check, reason in verdict.not_run.items()}
    return Record(identifier, device_type, verdict, omissions)


def encode(record: Record) -> list[tuple[str, str]]:
    verdict = record.verdict
    properties = {"case": record.id, "report_version": VERSION, "failed_checks": ",".join(verdict.failed_checks)}
    for holder, fields in ((verdict, _OF_THE_VERDICT), (record, _OF_THE_RECORD)):
        for name, spelling in fields.items():
            text = "" if (value := getattr(holder, name)) is None else spelling.write(value)
            if text or name in _EVEN_IF_EMPTY:
                properties[name] = printable(text)
    return [*properties.items(), *_families(record)]


def _families(record: Record) -> Iterator[tuple[str, str]]:
    """The other properties, most of which come once for each check or output."""
    verdict = record.verdict
    if verdict.stand_in:
        yield "stand_in.judged", str(verdict.is_shape_judged).lower()
    if configs := verdict.configs:
        yield "configs", f"{judged_count(configs)}/{len(configs)}"
        yield from ((f"configs.{s}", printable(" ".join(names))) for s in Status if (names := having(configs, s)))
    if fault := record.fault:
        yield "cause", fault.cause
    if grade := verdict.grade():
        yield "grade", grade.value
    for check in verdict.failed_checks:
        if (own := verdict.grade(check)) is not grade:
            yield f"grade.{check}", str(own)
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
    of_verdict: dict[str, Any] = {}
    of_record: dict[str, Any] = {}
    for name, text in properties.items():
        if name in _OF_THE_VERDICT:
            of_verdict[name] = _OF_THE_VERDICT[name].read(text)
        elif name in _OF_THE_RECORD:
            of_record[name] = _OF_THE_RECORD[name].read(text)
        else:
            family, _, member = _partition(name, ".")
            families[family][member] = text
    if "error" in results and not of_verdict.get("error"):
        of_verdict["error"] = first_line(message) or "no reason is given"
    if "skipped" in results:
        of_verdict["skip"] = message or "no reason is given"
    failed = _CHECKS.read(properties["failed_checks"]) or (("run",) if "failure" in results else ())
    figures, judged = _outputs(families["output"])
    verdict = Verdict(
        tuple(_finding(check, properties, message) for check in failed),
        not_run=_shared(*families["not_run"].items()),
        versions=_shared(*families["version"].items()),
        figures=figures,
        judged=judged,
        configs=_configs(*families["configs"].items()),
        error_maps=families["error_map"],
        timing=_timing(families["time"]),
        is_shape_judged=properties.get("stand_in.judged") == "true",
        **of_verdict,
    )
    return Record(properties["case"], verdict=verdict, message=message, **of_record)


def _finding(check: str, properties: Mapping[str, str], message: str) -> Finding:
    """Its origin holds the words of its symptom, so that it has the same symptom as when it was written."""
    said = properties.get(f"failure.{check}", first_line(message))
    cause = properties.get(f"cause.{check}", properties.get("cause", "")).removesuffix(AFTER_AN_EARLIER_CASE)
    words = cause.removeprefix(f"{check}: ") if cause.startswith(f"{check}: ") else without_numbers(said)
    grade = Grade(properties.get(f"grade.{check}", properties.get("grade", Grade.WRONG)))
    return Finding(check, "reported", None, said, Origin(words), grade)


def _outputs(family: Mapping[str, str]) -> tuple[dict[str, dict[str, float]], dict[str, Judged]]:
    figures: dict[str, dict[str, float]] = {}
    judged = {}
    for name, value in family.items():
        output, _, figure = _rpartition(name, ".")
        if figure == "judged":
            judged[output] = Judged(int(value), family.get(f"{output}.unjudged", ""))
        elif figure != "unjudged":
            figures.setdefault(output, {})[figure] = float(value)
    return figures, judged


@_cached
def _configs(*family: tuple[str, str]) -> dict[str, Status]:
    return {name: Status(status) for status, names in family if status for name in names.split()}


def _timing(family: Mapping[str, str]) -> Timing | None:
    timing = Timing(*(float(family.get(name, 0)) for name in Timing._fields)) if family else None
    return timing if timing and timing.seconds > 0 < timing.copy_rate else None


def upgraded(properties: dict[str, str], message: str) -> dict[str, str]:
    """An earlier release's properties, with those that today's have. Raises ValueError for a later format.

    Nothing else reads a report's messages. What a release never measured stays empty, such as `sources` in 0.2.0.
    """
    if (version := properties.get("report_version")) != VERSION:
        raise ValueError(f"its format is version {version!r}, and this kernelgate reads {VERSION}")
    # Before 0.3.0, a case that reached no device named no release.
    if catalog.release_numbers(properties.get("version.kernelgate", "")) < (0, 3, 0):
        properties = _new_in_0_3(properties, message) | properties
    return _grades(properties) | properties if "grade" not in properties else properties


def _grades(properties: dict[str, str]) -> dict[str, str]:
    """An earlier release gathered no evidence, so all is `wrong` but for a call that only raised where it may."""
    grades = {
        f"grade.{check}": Grade.LIMITED if said.startswith(_ONLY_LIMITS.get(check, ())) else Grade.WRONG
        for check in _CHECKS.read(properties.get("failed_checks", ""))
        for said in [properties.get(f"failure.{check}", "")]
    }
    return {"grade": min(grades.values(), key=lambda grade: grade.rank), **grades} if grades else {}


def _new_in_0_3(properties: dict[str, str], message: str) -> dict[str, str]:
    omissions = [
        f"{name.removeprefix('not_run.')}={Omission.of(reason, properties.get('device_type', ''))}"
        for name, reason in properties.items()
        if name.startswith("not_run.")
    ]
    added = {"omissions": ",".join(omissions)}
    titles = {f"failure.{check}": check for check in properties.get("failed_checks", "").split(",") if check}
    for name, title in (titles | {"error": "error"}).items():
        if section := message.partition(f"\n\n{title}:\n  ")[2]:
            added[name] = first_line(section)
    return added
