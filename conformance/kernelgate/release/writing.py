"""A decision as text, as Markdown and as JUnit."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from io import BytesIO

from junitparser import Failure, JUnitXml, Properties, Property, TestCase, TestSuite

from kernelgate.errors import printable
from kernelgate.outdating import GATE
from kernelgate.release.gate import Decision, Remark
from kernelgate.release.reports import Reports

_REMARKS, _EXAMPLES = 12, 2


def lines(remarks: Sequence[Remark], prefix: str = "", examples: int = _EXAMPLES) -> Iterator[str]:
    """A few lines, however much went wrong."""
    for remark in remarks[:_REMARKS]:
        yield printable(f"{prefix}{remark.text}")
        yield from (printable(f"    {case}") for case in remark.cases[:examples])
        if len(remark.cases) > examples:
            yield f"    and {len(remark.cases) - examples:,} more"
    if len(remarks) > _REMARKS:
        yield f"{prefix}and {len(remarks) - _REMARKS} more"


def text(decision: Decision) -> str:
    parts = [*lines(decision.blockers, "blocks: "), *lines(decision.notes, "note: ")]
    return "\n".join([decision.headline, printable(decision.summary), *parts])


def markdown(decision: Decision) -> str:
    def escaped(words: str) -> str:
        entities = printable(words).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return re.sub(r"([\\`*\[\]|~$@#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(entities.split()))

    parts = [f"## kernelgate: {decision.headline}", "", escaped(decision.summary)]
    for title, remarks in (("Blocks the release", decision.blockers), ("Notes", decision.notes)):
        if remarks:
            parts += ["", f"### {title}", ""]
        for line in lines(remarks, examples=10):
            bullet = "  -" if line.startswith(" ") else "-"
            parts.append(f"{bullet} {escaped(line)}")
    return "\n".join([*parts, ""])


def junit(decision: Decision, reports: Reports) -> bytes:
    """A suite for each device, since dashboards fold equal names within one. A refusal to ship is a failure too."""
    groups: defaultdict[str, list[TestCase]] = defaultdict(list)
    for record in reports.records:
        groups[f"kernelgate on {record.device}"].append(record.testcase)
    if reports.others:
        groups["other tests"] = reports.others
    if decision.blockers:
        verdict, failure = TestCase("release", GATE, 0), Failure(printable(decision.blockers[0].text))
        failure.text = text(decision)
        properties = Properties()
        for number, problem in enumerate(reports.problems):
            properties.add_property(Property(f"problem.{number}", printable(problem)))
        if reports.problems:
            verdict._elem.append(properties._elem)
        verdict.result = [failure]
        groups["kernelgate gate"].append(verdict)
    merged = JUnitXml("kernelgate")
    for name, testcases in groups.items():
        suite = TestSuite(name)
        suite.add_testcases(testcases)
        merged.append(suite)
    merged.update_statistics()
    merged.write(stream := BytesIO())
    return stream.getvalue()
