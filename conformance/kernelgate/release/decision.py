"""What the gate concludes, and that as text and as Markdown."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from kernelgate.model.errors import printable
from kernelgate.model.records import Record
from kernelgate.report import commands, groups
from kernelgate.report.groups import MOST_SHOWN, Group

if TYPE_CHECKING:
    from kernelgate.report.coverage import Promise  # `diff` starts sooner without the specs' model

_EXAMPLES = 2


class Remark(NamedTuple):
    """A line of the verdict, and the cases that it is about."""

    text: str
    cases: tuple[str, ...] = ()
    command: str = ""  # that runs them again


class Problem(NamedTuple):
    """Something that keeps one case from having passed."""

    words: str  # what follows "3 cases"
    check: str | None = None
    device: str | None = None
    detail: str = ""  # what follows the words, and may differ from case to case
    is_missing: bool = False  # there is no result. Then `device` is the policy's pattern, if it has one


@dataclass
class Decision:
    blockers: list[Remark] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    proved: list[tuple[str, list[str]]] = field(default_factory=list)  # of each implementation, with details
    promises: dict[str, "Promise"] = field(default_factory=dict)  # by implementation
    summary: str = ""
    faults: list[Group] = field(default_factory=list)  # that no waiver covers
    blocking: dict[str, list[Problem]] = field(default_factory=dict)  # by case
    # Results of an implementation that proved too little as a whole, each with the blockers' words.
    unproven: dict[Record, list[str]] = field(default_factory=dict)
    outside: set[str] = field(default_factory=set)  # tests that failed, and that the policy does not gate
    waived: dict[str, str] = field(default_factory=dict)  # case -> reason
    emulated: bool = False  # emulation was accepted in a device's place
    command_of: Callable[[Record], str] = commands.from_here  # a failure's

    @property
    def headline(self) -> str:
        return "DO NOT SHIP" if self.blockers else "SHIP (on emulated evidence)" if self.emulated else "SHIP"

    def problems_of(self, record: Record) -> list[Problem]:
        """Those with which this result blocks the release."""
        problems = self.blocking.get(record.id, ())
        return [problem for problem in problems if problem.device == record.device and not problem.is_missing]

    def text(self) -> str:
        parts = [*groups.lines(self.faults), *lines(self.blockers, "blocks: "), *lines(self.notes, "note: ")]
        for headline, details in () if self.blockers else self.proved:
            parts += map(printable, [f"proved: {headline}", *(f"    {detail}" for detail in details)])
        return "\n".join([self.headline, printable(self.summary), *parts])

    def markdown(self) -> str:
        of_faults = [
            _item(fault.title, [f"{name}: {text}" for name, text in fault.facts.items()], fault.command)
            for fault in self.faults
        ]
        blockers, notes = (
            [_item(remark.text, _examples(remark, _EXAMPLES), remark.command) for remark in remarks]
            for remarks in (self.blockers, self.notes)
        )
        parts = [f"## kernelgate: {self.headline}", "", _escaped(self.summary)]
        for title, items in (("Faults", of_faults), ("Blocks the release", blockers), ("Notes", notes)):
            parts += ["", f"### {title}", "", *items[:MOST_SHOWN]] if items else []
            parts += [f"- and {len(items) - MOST_SHOWN} more"] if len(items) > MOST_SHOWN else []
        if self.proved and not self.blockers:
            parts += ["", "### What was proved", "", *(_item(*proved, "") for proved in self.proved)]
        return "\n".join([*parts, ""])


def lines(remarks: Sequence[Remark], prefix: str = "", examples: int = _EXAMPLES) -> Iterator[str]:
    """A few lines, however much went wrong."""
    for remark in remarks[:MOST_SHOWN]:
        yield printable(f"{prefix}{remark.text}")
        yield from (printable(f"    {case}") for case in _examples(remark, examples))
        if remark.command:
            yield printable(f"    rerun: {remark.command}")
    if len(remarks) > MOST_SHOWN:
        yield f"{prefix}and {len(remarks) - MOST_SHOWN} more"


def _examples(remark: Remark, count: int) -> list[str]:
    more = len(remark.cases) - count
    return [*remark.cases[:count], *([f"and {more:,} more"] if more > 0 else [])]


def _item(title: str, details: list[str], command: str) -> str:
    parts = [f"- {_escaped(title)}", *(f"  - {_escaped(detail)}" for detail in details)]
    if command:
        fence = "```" + max(re.findall("`*", command), key=len)  # longer than any run of backticks within it
        parts += ["", *(f"  {line}" for line in [f"{fence}sh", *printable(command).splitlines(), fence])]
    return "\n".join(parts)


def _escaped(words: str) -> str:
    entities = printable(words).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|~$@#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(entities.split()))
