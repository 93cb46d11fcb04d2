"""Read JUnit reports. Whatever is not plainly a whole kernelgate report is a problem, never skipped."""

import xml.etree.ElementTree as ET
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.model.verdict import REPORT_VERSION
from kernelgate.release.records import Outcome, Record
from kernelgate.report.outdating import GATE
from kernelgate.spec.folders import files_below

_REQUIRED = ("case", "device", "device_type", "evidence", "checks", "failed_checks", "build_id", "definition")
_RESULTS = ("failure", "error", "skipped")


@dataclass
class Reports:
    paths: list[Path] = field(default_factory=list)
    whole: list[Path] = field(default_factory=list)  # those of the paths that could be read
    records: list[Record] = field(default_factory=list)
    other_failures: set[str] = field(default_factory=set)  # of tests that are not cases
    problems: list[str] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)  # why the gates that merged any of them did not ship

    def wrong_build(self, wanted: str | None) -> list[str]:
        """Words for it, if they are all of another build."""
        is_wrong = wanted is not None and len(builds := self.builds) == 1 and builds != [wanted]
        return [f"the reports are of the build {builds[0]!r}, not {wanted!r}"] if is_wrong else []

    @property
    def builds(self) -> list[str]:
        return sorted({record.run.properties["build_id"] for record in self.records})


def read(paths: Iterable[Path]) -> Reports:
    """A folder stands for every .xml file below it."""
    reports = Reports()
    for given in paths:
        try:
            files = list(files_below(given, (".xml",))) if given.is_dir() else [given]
        except OSError as error:
            reports.problems.append(f"{error.filename}: cannot be read: {error.strerror}")
            continue
        if not files:
            reports.problems.append(f"{given}: the folder holds no .xml report")
        for path in files:
            if path.resolve() not in reports.paths:
                reports.paths.append(path.resolve())
                try:
                    _add(path, reports)
                except ValueError as error:
                    reports.problems.append(f"{path}: {error}")
    return reports


def testcases(path: Path) -> Iterator[ET.Element]:
    """Each is emptied when the next is asked for, so that a large report is never in memory. Raises ValueError."""
    try:
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        with path.open("rb") as file:
            for _, element in ET.iterparse(file):
                if element.tag == "testcase":
                    yield element
                    element.clear()
        if element.tag not in ("testsuites", "testsuite"):  # the last to end is the root
            raise ET.ParseError(f"its root is <{element.tag}>")
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    except (ET.ParseError, LookupError) as error:
        raise ValueError(f"cut off, or not a JUnit report ({error})") from None


def properties_of(testcase: ET.Element) -> dict[str, str]:
    return {item.get("name", ""): item.get("value", "") for item in testcase.iter("property")}


def _add(path: Path, reports: Reports) -> None:
    records, other_failures, problems = [], set(), []
    for testcase in testcases(path):
        properties = properties_of(testcase)
        if testcase.get("classname") == GATE:  # a merged report does not forget what could not be merged
            problems += [f"{path}: {value}" for name, value in properties.items() if name.startswith("problem.")]
            reports.blocked += [failure.get("message", "") for failure in testcase.iter("failure")]
        elif "report_version" in properties:
            records.append(_record(testcase, properties))
        elif any(child.tag in ("failure", "error") for child in testcase):
            other_failures.add(testcase.get("name", ""))
    reports.problems += problems
    if not records and not problems:
        raise ValueError("it holds no kernelgate case; if it is an empty shard, use fewer shards")
    reports.whole.append(path)
    reports.records += records
    reports.other_failures |= other_failures


def _record(testcase: ET.Element, properties: dict[str, str]) -> Record:
    if (version := properties["report_version"]) != str(REPORT_VERSION):
        raise ValueError(f"its format is version {version!r}, and this kernelgate reads {REPORT_VERSION}")
    if absent := [name for name in _REQUIRED if name not in properties]:
        raise ValueError(f"the testcase {testcase.get('name')!r} lacks the property {absent[0]!r}")
    results = [child for child in testcase if child.tag in _RESULTS]
    kinds = {result.tag for result in results}
    outcome: Outcome
    if "failure" in kinds or properties["failed_checks"]:  # under --policy a waived failure looks like a skip
        outcome = "failed"
    elif "error" in kinds:
        outcome = "error"
    elif properties["evidence"] == "rejected":  # it looks like a skip, or before release 0.3.0 like a pass
        outcome = "rejected"
    elif "skipped" in kinds or properties["evidence"] not in ("hardware", "emulated"):
        outcome = "skipped"
    else:
        outcome = "passed"
    texts = [(result.tag != "skipped" and result.text) or result.get("message", "") for result in results]
    return Record.of(tuple(properties), [*properties.values()], outcome, "\n".join(texts))
