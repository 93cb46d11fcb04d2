"""Group failures into distinct faults, from their JUnit properties alone. `run`, the gate and the page share this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kernelgate.model.errors import counted, printable
from kernelgate.model.findings import without_numbers
from kernelgate.spec.axes import parts_of
from kernelgate.spec.variations import is_variation

_MOST_SHOWN = 12


class Failure(NamedTuple):
    """Or an error."""

    properties: Mapping[str, str]
    message: str
    check: str | None = None  # the one to describe, if not the first that failed

    @property
    def id(self) -> str:
        return self.properties["case"]

    @property
    def headline(self) -> str:
        """Under --policy, a waived failure's message starts with the waiver."""
        _, found, section = self.message.partition(f"\n{self.check}:\n  ")
        if self.check and found:
            return f"{self.check}: {section.splitlines()[0]}"
        return next((line for line in self.message.splitlines() if not line.startswith("waived: ")), "")

    @property
    def cause(self) -> str:
        """Reports of release 0.1.0 do not name it."""
        return self.properties.get(f"cause.{self.check}" if self.check else "cause") or without_numbers(self.headline)

    @property
    def size(self) -> tuple[bool, int, int]:
        """A case that fails alone is easier to work on, and so is one with no varied tensor."""
        elements = self.properties.get("elements", "")
        varied = sum(is_variation(value.partition("=")[0]) for value in _axis_values(self.id))
        return "after" in self.properties, varied, int(elements) if elements.isdecimal() else 0


@dataclass(frozen=True)
class Fault:
    implementation: str  # with its spec
    cause: str
    failures: list[Failure]  # the smallest first
    shared: list[str]  # axis values that all of them have, and that some passing case lacks

    @property
    def smallest(self) -> Failure:
        return self.failures[0]

    @property
    def command(self) -> str:
        return self.smallest.properties.get("reproduce", "")

    @property
    def title(self) -> str:
        return f"{self.implementation}, {counted(len({failure.id for failure in self.failures}))}: {self.cause}"

    @property
    def facts(self) -> dict[str, str]:
        devices = {failure.properties["device"] for failure in self.failures}
        checks = [check for failure in self.failures for check in failure.properties["failed_checks"].split(",")]
        facts = {
            "failed checks": ", ".join(dict.fromkeys(filter(None, checks))),
            "devices": ", ".join(sorted(devices - {"none"})),
            "all have": ", ".join(self.shared),
            "smallest": self.smallest.id,
            "it says": self.smallest.headline,
        }
        return {name: text for name, text in facts.items() if text}


def distinct(failures: Iterable[Failure], passed: Iterable[str]) -> list[Fault]:
    """The commonest first. `passed` has the ids of the cases that passed."""
    groups: defaultdict[tuple[str, str], list[Failure]] = defaultdict(list)
    for failure in failures:
        groups[_implementation(failure.id), failure.cause].append(failure)
    passing: dict[str, list[str]] = {name: [] for name, _ in groups}
    for identifier in passed if groups else ():
        passing.get(_implementation(identifier), []).append(identifier)
    usual = {name: _common_values(ids) for name, ids in passing.items()}
    faults = []
    for (name, cause), members in groups.items():
        members.sort(key=lambda failure: (failure.size, failure.id))
        ids = list(dict.fromkeys(failure.id for failure in members))
        shared = [value for value in _common_values(ids) if value not in usual[name]] if len(ids) > 1 else []
        faults.append(Fault(name, cause, members, shared))
    return sorted(faults, key=lambda fault: (-len(fault.failures), fault.title))


def lines(faults: list[Fault]) -> Iterator[str]:
    for fault in faults[:_MOST_SHOWN]:
        yield printable(f"fault: {fault.title}")
        facts = fault.facts | {"reproduce": fault.command}
        yield from (printable(f"    {name}: {text}") for name, text in facts.items() if text)
    if len(faults) > _MOST_SHOWN:
        yield f"and {counted(len(faults) - _MOST_SHOWN, 'more fault')}"


def _implementation(identifier: str) -> str:
    return "/".join(identifier.split("/")[:2])


def _axis_values(identifier: str) -> list[str]:
    return parts_of(identifier.split("/", 3)[-1])


def _common_values(ids: list[str]) -> list[str]:
    common = _axis_values(ids[0]) if ids else []
    for identifier in ids:
        own = _axis_values(identifier)
        if not (common := [value for value in common if value in own]):
            break
    return common
