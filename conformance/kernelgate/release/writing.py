"""A decision as text and as Markdown."""

import re
from collections.abc import Iterator, Sequence

from kernelgate.model.errors import printable
from kernelgate.release.decisions import Decision, Remark
from kernelgate.report import faults

_REMARKS, _EXAMPLES = 12, 2


def lines(remarks: Sequence[Remark], prefix: str = "", examples: int = _EXAMPLES) -> Iterator[str]:
    """A few lines, however much went wrong."""
    for remark in remarks[:_REMARKS]:
        yield printable(f"{prefix}{remark.text}")
        yield from (printable(f"    {case}") for case in _examples(remark, examples))
        if remark.command:
            yield printable(f"    rerun: {remark.command}")
    if len(remarks) > _REMARKS:
        yield f"{prefix}and {len(remarks) - _REMARKS} more"


def _examples(remark: Remark, count: int) -> list[str]:
    more = len(remark.cases) - count
    return [*remark.cases[:count], *([f"and {more:,} more"] if more > 0 else [])]


def text(decision: Decision) -> str:
    parts = [*faults.lines(decision.faults), *lines(decision.blockers, "blocks: "), *lines(decision.notes, "note: ")]
    for headline, details in () if decision.blockers else decision.proved:
        parts += map(printable, [f"proved: {headline}", *(f"    {detail}" for detail in details)])
    return "\n".join([decision.headline, printable(decision.summary), *parts])


def markdown(decision: Decision) -> str:
    of_faults = [
        _item(fault.title, [f"{name}: {text}" for name, text in fault.facts.items()], fault.command)
        for fault in decision.faults
    ]
    blockers, notes = (
        [_item(remark.text, _examples(remark, _EXAMPLES), remark.command) for remark in remarks]
        for remarks in (decision.blockers, decision.notes)
    )
    parts = [f"## kernelgate: {decision.headline}", "", _escaped(decision.summary)]
    for title, items in (("Faults", of_faults), ("Blocks the release", blockers), ("Notes", notes)):
        parts += ["", f"### {title}", "", *items[:_REMARKS]] if items else []
        parts += [f"- and {len(items) - _REMARKS} more"] if len(items) > _REMARKS else []
    if decision.proved and not decision.blockers:
        parts += ["", "### What was proved", "", *(_item(*proved, "") for proved in decision.proved)]
    return "\n".join([*parts, ""])


def _item(title: str, details: list[str], command: str) -> str:
    parts = [f"- {_escaped(title)}", *(f"  - {_escaped(detail)}" for detail in details)]
    if command:
        fence = "```" + max(re.findall("`*", command), key=len)  # longer than any run of backticks within it
        parts += ["", *(f"  {line}" for line in [f"{fence}sh", *printable(command).splitlines(), fence])]
    return "\n".join(parts)


def _escaped(words: str) -> str:
    entities = printable(words).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|~$@#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(entities.split()))
