"""A Record as JUnit properties, and back. All of them are per case, since xdist drops those of a whole suite."""

import functools
import itertools
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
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
# These properties and families differ from case to case. All the others are read once for each set of values.
_OWN = {"case", "digest", "definition", "margin", "elements", "reproduce", "after", "refusal", "error"}
_OWN |= {"output", "error_map", "time", "failure"}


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
    "unused_layouts": _list(","),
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
    layout, values = _layout(tuple(properties)), tuple(properties.values())
    shared = _read_shared(layout.shared, tuple(itertools.compress(values, layout.is_shared)), tuple(results))
    of_verdict, of_record = dict(shared.of_verdict), dict(shared.of_record)
    for name in layout.own_of_the_verdict:
        of_verdict[name] = _OF_THE_VERDICT[name].read(properties[name])
    for name in layout.own_of_the_record:
        of_record[name] = _OF_THE_RECORD[name].read(properties[name])
    if "error" in results and not of_verdict.get("error"):
        of_verdict["error"] = first_line(message) or "no reason is given"
    if "skipped" in results:
        of_verdict["skip"] = message or "no reason is given"
    if shared.failed:
        of_verdict["findings"] = tuple([_finding(check, properties, message) for check in shared.failed])
    if layout.time:
        of_verdict["timing"] = _timing({member: properties[f"time.{member}"] for member in layout.time})
    verdict = Verdict(
        figures={
            output: {figure: float(properties[name]) for figure, name in names.items()}
            for output, names in layout.figures.items()
        },
        judged={
            output: Judged(int(properties[f"output.{output}.judged"]), properties.get(f"output.{output}.unjudged", ""))
            for output in layout.judged
        },
        error_maps={output: properties[f"error_map.{output}"] for output in layout.error_maps},
        **of_verdict,
    )
    return Record(properties["case"], verdict=verdict, message=message, **of_record)


class _Layout(NamedTuple):
    """What follows from the names of a record's properties."""

    shared: tuple[str, ...]  # those whose values many records have in common
    is_shared: list[bool]  # of each
    own_of_the_verdict: list[str]
    own_of_the_record: list[str]
    figures: dict[str, dict[str, str]]  # output -> figure -> its property
    judged: list[str]  # outputs
    error_maps: list[str]  # likewise
    time: list[str]


@_cached
def _layout(names: tuple[str, ...]) -> _Layout:
    if absent := [name for name in _REQUIRED if name not in names]:
        raise ValueError(f"it lacks the property {absent[0]!r}")
    is_shared = [name.partition(".")[0] not in _OWN for name in names]
    own = [name for name in names if name in _OWN]
    families = _by_family(zip(names, names, strict=True))
    figures: defaultdict[str, dict[str, str]] = defaultdict(dict)
    judged = []
    for member, name in families["output"].items():
        output, _, figure = member.rpartition(".")
        if figure == "judged":
            judged.append(output)
        elif figure != "unjudged":
            figures[output][figure] = name
    return _Layout(
        tuple(itertools.compress(names, is_shared)),
        is_shared,
        [name for name in own if name in _OF_THE_VERDICT],
        [name for name in own if name in _OF_THE_RECORD],
        figures,
        judged,
        list(families["error_map"]),
        list(families["time"]),
    )


class _Shared(NamedTuple):
    of_verdict: dict[str, Any]
    of_record: dict[str, Any]
    failed: tuple[str, ...]


@_cached
def _read_shared(names: tuple[str, ...], values: tuple[str, ...], results: tuple[str, ...]) -> _Shared:
    properties = dict(zip(names, values, strict=True))
    of_verdict, of_record = (
        {name: fields[name].read(text) for name, text in properties.items() if name in fields}
        for fields in (_OF_THE_VERDICT, _OF_THE_RECORD)
    )
    families = _by_family(properties.items())
    of_verdict |= {
        "not_run": families["not_run"],
        "versions": families["version"],
        "configs": {name: Status(key) for key, text in families["configs"].items() for name in text.split()},
        "is_shape_judged": properties.get("stand_in.judged") == "true",
    }
    failed = _CHECKS.read(properties["failed_checks"]) or (("run",) if "failure" in results else ())
    return _Shared(of_verdict, of_record, failed)


def _by_family(properties: Iterable[tuple[str, str]]) -> defaultdict[str, dict[str, str]]:
    """Of those that are named FAMILY.MEMBER."""
    families: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, value in properties:
        family, _, member = name.partition(".")
        if member:
            families[family][member] = value
    return families


def _finding(check: str, properties: Mapping[str, str], message: str) -> Finding:
    """Its origin holds the words of its symptom, so that it has the same symptom as when it was written."""
    said = properties.get(f"failure.{check}", first_line(message))
    cause = properties.get(f"cause.{check}", properties.get("cause", "")).removesuffix(AFTER_AN_EARLIER_CASE)
    words = cause.removeprefix(f"{check}: ") if cause.startswith(f"{check}: ") else without_numbers(said)
    grade = Grade(properties.get(f"grade.{check}", properties.get("grade", Grade.WRONG)))
    return Finding(check, "reported", None, said, Origin(words), grade)


def _timing(family: Mapping[str, str]) -> Timing | None:
    timing = Timing(*(float(family.get(name, 0)) for name in Timing._fields))
    return timing if timing.seconds > 0 < timing.copy_rate else None


def upgraded(properties: dict[str, str], message: str) -> dict[str, str]:
    """An earlier release's properties, with those that today's have. Raises ValueError for a later format.

    Nothing else reads a report's messages. What a release never measured stays empty, such as `sources` in 0.2.0.
    """
    if (version := properties.get("report_version")) != VERSION:
        raise ValueError(f"its format is version {version!r}, and this kernelgate reads {VERSION}")
    # Before 0.3.0, a case that reached no device named no release.
    if catalog.release_numbers(properties.get("version.kernelgate", "")) < (0, 3, 0):
        properties = _new_in_0_3(properties, message) | properties
    return (
        _grades(properties) | properties
        if properties.get("failed_checks") and "grade" not in properties
        else properties
    )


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
