"""JUnit files: reading, merging and writing. Whatever is not plainly a whole report is a problem, never skipped."""

import io
import xml.etree.ElementTree as ET
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from pathlib import Path

from junitparser import Error, Failure, JUnitXml, Properties, Property, Skipped, TestCase, TestSuite, junitparser

from kernelgate.model.errors import printable
from kernelgate.model.records import Record
from kernelgate.report import check_calls
from kernelgate.report.properties import decode, upgraded
from kernelgate.spec.lookup import files_below

_GATE = "kernelgate.gate"  # the classname of a testcase that speaks of the reports themselves, and is no case
_RESULTS = ("failure", "error", "skipped")
_ATTRIBUTES, _NAME_AND_VALUE = attrgetter("attrib"), itemgetter("name", "value")
_CHUNK = 2**16  # bytes


@dataclass
class Reports:
    build_id: str | None = None  # the one that they should be of
    paths: list[Path] = field(default_factory=list)
    whole: list[Path] = field(default_factory=list)  # those of the paths that could be read
    records: list[Record] = field(default_factory=list)
    other_failures: dict[str, str] = field(default_factory=dict)  # the texts of those that no record explains, by test
    problems: list[str] = field(default_factory=list)  # of those that could not
    blocked: list[str] = field(default_factory=list)  # why the gates that merged any of them did not ship

    @property
    def builds(self) -> list[str]:
        return sorted({record.build_id for record in self.records})

    @property
    def objections(self) -> list[str]:
        """Their problems, and whether they are all of another build."""
        if len(builds := self.builds) == 1 and self.build_id not in (None, *builds):
            return [*self.problems, f"the reports are of the build {builds[0]!r}, not {self.build_id!r}"]
        return self.problems


def read(paths: Iterable[Path], build_id: str | None = None) -> Reports:
    """A folder stands for every .xml file below it."""
    reports = Reports(build_id)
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


def _add(path: Path, reports: Reports) -> None:
    records, other_failures, problems, file = [], {}, [], str(path)
    for element in _testcases(path):
        testcase, properties = TestCase.fromelem(element), _properties(element)
        try:
            _ = testcase.time  # merging adds these up
            found = _records(testcase, element, properties)
        except ValueError as error:
            raise ValueError(f"the testcase {testcase.name!r}: {error}") from None
        for record in found:
            record.report = file
            records.append(record)
        if found and (not found[0].test or any(record.message for record in found)):
            continue
        if testcase.classname == _GATE:  # a merged report does not forget what could not be merged
            problems += [f"{path}: {value}" for name, value in properties.items() if name.startswith("problem.")]
            reports.blocked += [result.message or "" for result in testcase.result if isinstance(result, Failure)]
        elif (text := _failure(testcase)) is not None:
            other_failures[_name(testcase)] = text
    if not records and not problems:
        raise ValueError("it holds no kernelgate case; if it is an empty shard, use fewer shards")
    reports.whole.append(path)
    reports.records += records
    reports.other_failures |= other_failures
    reports.problems += problems


def _testcases(path: Path) -> Iterator[ET.Element]:
    """Each leaves the tree once it is whole, so that a large report is never in memory. Raises ValueError."""
    try:
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        # `iterparse` would run Python for each property, which takes as long as the parsing.
        document = (builder := ET.TreeBuilder()).start("document", {})
        parser = ET.XMLParser(target=builder)
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                parser.feed(chunk)
                yield from _take_whole_testcases(document)
        parser.close()
        if (root := document[0]).tag not in ("testsuites", "testsuite"):
            raise ET.ParseError(f"its root is <{root.tag}>")
        yield from root.iter("testcase")
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    except (ET.ParseError, LookupError) as error:
        raise ValueError(f"cut off, or not a JUnit report ({error})") from None


def _take_whole_testcases(element: ET.Element) -> Iterator[ET.Element]:
    """In a tree that is being built, only an element's last child may be unfinished."""
    while len(element) and element.tag != "testcase":
        *whole, last = element
        del element[:-1]
        for child in whole:
            yield from child.iter("testcase")
        element = last


def _properties(element: ET.Element) -> dict[str, str]:
    """A case has about 50, and junitparser's object for each would double the time to read a report."""
    try:
        return dict(map(_NAME_AND_VALUE, map(_ATTRIBUTES, element.iter("property"))))
    except KeyError:  # another tool may write a value as text
        return dict(_pairs(element))


def _pairs(element: ET.Element) -> list[tuple[str, str]]:
    return [(item.get("name", ""), item.get("value", "")) for item in element.iter("property")]


def _name(testcase: TestCase) -> str:
    """A case whose worker died has no properties, and its name is its id."""
    name = testcase.name or "a test with no name"
    return name if "/" in name.partition("[")[0] or not testcase.classname else f"{testcase.classname}.{name}"


def _failure(testcase: TestCase) -> str | None:
    failures = [result for result in testcase.result if isinstance(result, Failure | Error)]
    return "\n".join(result.text or result.message or "no reason is given" for result in failures) if failures else None


def _records(testcase: TestCase, element: ET.Element, properties: dict[str, str]) -> list[Record]:
    """One for a case, one for each call that a test made to `check`, or none."""
    if check_calls.FIRST in properties:
        return check_calls.decode(_pairs(element), _failure(testcase))
    if "report_version" not in properties:
        return []
    results = [child for child in element if child.tag in _RESULTS]
    message = "\n".join([(result.tag != "skipped" and result.text) or result.get("message", "") for result in results])
    return [decode(upgraded(properties, message), [result.tag for result in results], message)]


def merged(reports: Reports, refusal: tuple[str, str] | None) -> bytes:
    """A suite for each device, since dashboards fold equal names within one.

    A `refusal` to ship, as a headline and a text, becomes a failure too.
    """
    suites: defaultdict[str, list[TestCase]] = defaultdict(list)
    for path in reports.whole:
        for element in junitparser.etree.parse(path).iter("testcase"):  # type: ignore[attr-defined]
            testcase = TestCase.fromelem(element)
            if records := _records(testcase, element, _properties(element)):
                record = records[0]
                suites[f"kernelgate on {record.device}"].append(testcase)
                if record.outcome == "rejected" and not (testcase.result or record.test):  # or it would count as a pass
                    testcase.append(Skipped(f"refused: {record.verdict.refusal}"))
            elif testcase.classname != _GATE:
                suites["other tests"].append(testcase)
    if refusal:
        failure = Failure(printable(refusal[0]))
        failure.text = refusal[1]
        suites["kernelgate gate"].append(_about_reports("release", failure, reports.objections))
    return _document(suites)


def unfinished() -> bytes:
    problem = "a run began to replace this report and did not finish: it was killed, or it stopped on an error"
    return _document({"kernelgate": [_about_reports("unfinished", Error(problem), [problem])]})


def _about_reports(name: str, result: Failure | Error, problems: list[str]) -> TestCase:
    testcase, properties = TestCase(name, _GATE, time=0), Properties()
    properties.extend([Property(f"problem.{number}", printable(text)) for number, text in enumerate(problems)])
    testcase.extend([properties, result] if problems else [result])
    return testcase


def _document(suites: Mapping[str, list[TestCase]]) -> bytes:
    root = JUnitXml("kernelgate")
    for title, testcases in suites.items():
        root.append(suite := TestSuite(title))
        suite.extend(testcases)
    root.update_statistics()
    root.write(file := io.BytesIO())
    return file.getvalue()
