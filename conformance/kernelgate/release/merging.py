"""One JUnit file from many, with the gate's verdict."""

import copy
import xml.etree.ElementTree as ET
from collections import defaultdict
from contextlib import suppress

from kernelgate.errors import printable
from kernelgate.outdating import GATE
from kernelgate.release import writing
from kernelgate.release.decisions import Decision
from kernelgate.release.reports import Reports, properties_of, testcases

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(decision: Decision, reports: Reports) -> bytes:
    """A suite for each device, since dashboards fold equal names within one. A refusal to ship is a failure too."""
    groups: defaultdict[str, list[ET.Element]] = defaultdict(list)
    for testcase in (testcase for path in reports.whole for testcase in testcases(path)):
        if testcase.get("classname") != GATE:
            found = properties_of(testcase)
            name = f"kernelgate on {found['device']}" if "report_version" in found else "other tests"
            groups[name].append(copy.copy(testcase))
    if decision.blockers:
        groups["kernelgate gate"].append(_refusal(decision, reports.problems))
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
