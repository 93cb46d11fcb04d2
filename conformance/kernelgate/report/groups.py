"""Failures grouped by their fault, as `run`, the gate and the page show them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

from kernelgate.model.configs import Status, having
from kernelgate.model.errors import abridged, counted, printable
from kernelgate.model.findings import Fault, Grade, implementation_of
from kernelgate.model.records import Record
from kernelgate.report import commands
from kernelgate.report.failures import headline
from kernelgate.spec.axes import parts_of
from kernelgate.spec.variations import is_variation, varied_layouts

MOST_SHOWN = 12


@dataclass(frozen=True)
class Group:
    fault: Fault
    records: list[Record]  # the smallest first
    shared: list[str]  # what all of them have, and not just by chance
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
    usual = {name: _shares(passing[name]) for name in {fault.implementation for fault in members}}
    groups = []
    for fault, found in members.items():
        ids = list(dict.fromkeys(record.id for record in found))
        found.sort(key=_size)
        shared = _shared(ids, usual[fault.implementation]) if len(ids) > 1 else []
        groups.append(Group(fault, found, shared, command_of(found[0])))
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


def _shares(ids: list[str]) -> dict[str, float]:
    """For each axis value, the share of these cases that have it."""
    counts = Counter(value for identifier in ids for value in _axis_values(identifier))
    return {value: count / len(ids) for value, count in counts.items()}


def _shared(ids: list[str], passing: Mapping[str, float]) -> list[str]:
    """It leaves out a value that as many passing cases would more often than not all have too."""
    telling = (value for value in _common_values(ids) if not value.endswith(".layout=dense"))
    values = [value for value in telling if passing.get(value, 0) ** len(ids) <= 0.5]
    if any(map(_layout_of, values)):
        return values
    tensors = [list(filter(None, map(_layout_of, _axis_values(identifier)))) for identifier in ids]
    if all(tensors):
        values.append(f"a layout that is not dense, in {abridged(sorted(set(itertools.chain(*tensors))), 4)}")
    return values


def _layout_of(value: str) -> str:
    """The tensor, if this axis value gives one a layout that is not dense."""
    name, _, kind = value.partition("=")
    return name.removesuffix(".layout") if varied_layouts({name: kind}) else ""


def _common_values(ids: list[str]) -> list[str]:
    common = _axis_values(ids[0]) if ids else []
    for identifier in ids:
        own = _axis_values(identifier)
        if not (common := [value for value in common if value in own]):
            break
    return common
