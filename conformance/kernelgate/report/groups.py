"""Failures grouped by their fault, as `run`, the gate and the page show them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from kernelgate.model.configs import Status, having
from kernelgate.model.errors import abridged, counted, printable
from kernelgate.model.findings import Fault, Grade, implementation_of
from kernelgate.model.records import Record
from kernelgate.report import commands
from kernelgate.report.failures import headline
from kernelgate.spec.axes import parts_of
from kernelgate.spec.variations import is_variation

MOST_SHOWN = 12


@dataclass(frozen=True)
class Group:
    fault: Fault
    records: list[Record]  # the smallest first
    shared: list[str]  # axis values that all of them have, and that some passing case lacks
    command: str  # that runs the smallest

    @property
    def title(self) -> str:
        return f"{self.fault.implementation}, {counted(len({r.id for r in self.records}))}: {self.fault.cause}"

    @property
    def facts(self) -> dict[str, str]:
        checks = dict.fromkeys(check for record in self.records for check in record.verdict.failed_checks)
        failing = dict.fromkeys(name for r in self.records for name in having(r.verdict.configs, Status.FAILED))
        facts = {
            "grade": self.fault.grade or "",
            "failed checks": ", ".join(checks),
            "devices": ", ".join(sorted({record.device for record in self.records} - {"none"})),
            "failing configs": abridged(list(failing), 4),
            "all have": ", ".join(self.shared),
            "smallest": self.records[0].id,
            "it says": headline(self.records[0].verdict),
            "it ran in": "" if commands.folder_of(self.records[0]) else self.records[0].folder,
        }
        return {name: text for name, text in facts.items() if text}


def by_fault(
    records: Iterable[Record], passed: Iterable[str], command_of: Callable[[Record], str] = attrgetter("reproduce")
) -> list[Group]:
    """The worst grade first, and then the commonest. `passed` has the ids of the cases that passed."""
    members: defaultdict[Fault, list[Record]] = defaultdict(list)
    for record in records:
        if fault := record.fault:
            members[fault].append(record)
    passing: defaultdict[str, list[str]] = defaultdict(list)
    for identifier in passed if members else ():
        passing[implementation_of(identifier)].append(identifier)
    usual = {name: _common_values(passing[name]) for name in {fault.implementation for fault in members}}
    groups = []
    for fault, found in members.items():
        ids = list(dict.fromkeys(record.id for record in found))
        shared = [value for value in _common_values(ids) if value not in usual[fault.implementation]]
        found.sort(key=_size)
        groups.append(Group(fault, found, shared if len(ids) > 1 else [], command_of(found[0])))
    return sorted(groups, key=lambda group: (rank(group.fault), -len(group.records), group.title))


def rank(fault: Fault) -> int:
    return fault.grade.rank if fault.grade else len(Grade)


def lines(groups: list[Group]) -> Iterator[str]:
    for group in groups[:MOST_SHOWN]:
        yield printable(f"fault: {group.title}")
        facts = group.facts | {"reproduce": group.command}
        yield from (printable(f"    {name}: {text}") for name, text in facts.items() if text)
    if len(groups) > MOST_SHOWN:
        yield f"and {counted(len(groups) - MOST_SHOWN, 'more fault')}"


def _size(record: Record) -> tuple[int, int, str]:
    """A case with no varied tensor is easier to work on."""
    varied = sum(is_variation(value.partition("=")[0]) for value in _axis_values(record.id))
    return varied, record.elements or 0, record.id


def _axis_values(identifier: str) -> list[str]:
    return parts_of(identifier.split("/", 3)[-1])


def _common_values(ids: list[str]) -> list[str]:
    common = _axis_values(ids[0]) if ids else []
    for identifier in ids:
        own = _axis_values(identifier)
        if not (common := [value for value in common if value in own]):
            break
    return common
