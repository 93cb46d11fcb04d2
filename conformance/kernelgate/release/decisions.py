"""What the gate concludes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kernelgate.release.records import Record
from kernelgate.report.faults import Fault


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
    summary: str = ""
    faults: list[Fault] = field(default_factory=list)  # that no waiver covers
    blocking: dict[str, list[Problem]] = field(default_factory=dict)  # by case
    # Results of an implementation that proved too little as a whole, each with the blockers' words.
    unproven: dict[Record, list[str]] = field(default_factory=dict)
    outside: set[str] = field(default_factory=set)  # tests that failed, and that the policy does not gate
    waived: dict[str, str] = field(default_factory=dict)  # case -> reason
    emulated: bool = False  # emulation was accepted in a device's place

    @property
    def headline(self) -> str:
        return "DO NOT SHIP" if self.blockers else "SHIP (on emulated evidence)" if self.emulated else "SHIP"

    def problems_of(self, record: Record) -> list[Problem]:
        """Those with which this result blocks the release."""
        problems = self.blocking.get(record.id, [])
        return [problem for problem in problems if problem.device == record.run.device and not problem.is_missing]
