"""One JUnit file from many, with the gate's verdict."""

import copy
import xml.etree.ElementTree as ET
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from kernelgate.model.errors import UsageError, printable
from kernelgate.release import writing
from kernelgate.release.decisions import Decision
from kernelgate.release.reports import Reports, properties_of, testcases
from kernelgate.report import targets
from kernelgate.report.outdating import GATE

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def spare_a_runs_report(path: Path) -> None:
    """As in `gate --junitxml 1.xml 2.xml`, where the merged file's name was forgotten."""
    if b'name="report_version"' in targets.start_of(path) and not targets.MERGED.is_of(path):
        raise UsageError(f"--junitxml: {path} is the report of a run, so it was not overwritten")


def junit(decision: Decision, reports: Reports, build_id: str | None = None) -> bytes:
    """A suite for each device, since dashboards fold equal names within one. A refusal to ship is a failure too."""
    groups: defaultdict[str, list[ET.Element]] = defaultdict(list)
    for testcase in (testcase for path in reports.whole for testcase in testcases(path)):
        if testcase.get("classname") != GATE:
            found = properties_of(testcase)
            name = f"kernelgate on {found['device']}" if "report_version" in found else "other tests"
            groups[name].append(kept := copy.copy(testcase))
            if found.get("evidence") == "rejected" and not any(child.tag in _COUNTS.values() for child in kept):
                ET.SubElement(kept, "skipped", message=f"refused: {found.get('refusal', '')}")  # or it counts as a pass
    if decision.blockers:
        groups["kernelgate gate"].append(_refusal(decision, reports.problems + reports.wrong_build(build_id)))
    every = [testcase for group in groups.values() for testcase in group]
    merged = ET.Element("testsuites", {"name": "kernelgate"} | _totals(every))
    for name, group in groups.items():
        ET.SubElement(merged, "testsuite", {"name": name} | _totals(group)).extend(group)
    return bytes(ET.tostring(merged, encoding="utf-8", xml_declaration=True))


def _refusal(decision: Decision, problems: list[str]) -> ET.Element:
    testcase = ET.Element("testcase", name="release", classname=GATE, time="0")
    if problems:
        properties = ET.SubElement(testcase, "properties")
        for number, problem in enumerate(problems):
            ET.SubElement(properties, "property", name=f"problem.{number}", value=printable(problem))
    ET.SubElement(testcase, "failure", message=printable(decision.blockers[0].text)).text = writing.text(decision)
    return testcase


def _totals(group: list[ET.Element]) -> dict[str, str]:
    counts = {name: str(sum(len(testcase.findall(tag)) for testcase in group)) for name, tag in _COUNTS.items()}
    seconds = 0.0
    for testcase in group:
        with suppress(ValueError):
            seconds += float(testcase.get("time", ""))
    return {"tests": str(len(group)), **counts, "time": f"{seconds:.3f}"}
