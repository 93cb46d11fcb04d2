"""A release policy: which cases must pass, on what evidence, and which failures are known."""

import datetime
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from kernelgate.cases.expansion import Case, expand
from kernelgate.cases.selection import Roster, matches
from kernelgate.model.errors import SpecError, UsageError, unknown
from kernelgate.model.records import Record
from kernelgate.report import check_calls
from kernelgate.report.coverage import by_implementation
from kernelgate.spec import document, fields, loading, lookup, variations
from kernelgate.spec.document import Node
from kernelgate.spec.model import STRING, Flag, ReadBy, Section, Text, Version
from kernelgate.spec.vocabulary import CHECKS, SANITIZERS

_EVIDENCE = ("hardware", "emulated")
_OUTDATED = "matches none of the cases that this release generates for a bundled spec"


def _texts(node: Node) -> tuple[Node, ...]:
    """One text, or a list of them."""
    items = node.value if isinstance(node.value, list) else [node]
    if not items:
        raise SpecError(node.place, "the list is empty")
    return tuple(item for item in items if fields.text(item))


def _one_of(kind: str, known: tuple[str, ...]) -> Callable[[Node], str]:
    def read(node: Node) -> str:
        if fields.text(node) not in known:
            raise SpecError(node.place, unknown(kind, node.text, known))
        return node.text

    return read


def _checks(node: Node) -> tuple[str, ...]:
    return tuple(map(_one_of("check", CHECKS + SANITIZERS), _texts(node)))


def _date(node: Node) -> datetime.date:
    try:
        return datetime.datetime.strptime(fields.text(node), "%Y-%m-%d").date()
    except ValueError:
        raise SpecError(node.place, f"{node.text!r} is not a date written as YYYY-MM-DD") from None


def _one_or_many(schema: dict[str, object]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [schema, {"type": "array", "items": schema, "minItems": 1}]})


Texts = Annotated[tuple[Node, ...], ReadBy(_texts), _one_or_many(STRING)]
Checks = Annotated[tuple[str, ...], ReadBy(_checks), _one_or_many({"enum": CHECKS + SANITIZERS})]


class Waiver(Section):
    cases: Texts
    """Patterns of case ids."""
    reason: Text
    expires: Annotated[datetime.date, ReadBy(_date), WithJsonSchema({"type": "string", "format": "date"})]
    """The last day on which it holds."""
    check: Checks = ()
    """Only failures and skips of this check."""
    device: Texts = ()
    """Only on devices whose model matches."""

    def names(self, identifier: str) -> bool:
        return any(matches(pattern.text, identifier) for pattern in self.cases)

    def covers(self, check: str | None, device: str | None) -> bool:
        """`check` is None for a whole case, and `device` where no model is known."""
        on_device = not self.device or (device is not None and any(matches(p.text, device) for p in self.device))
        return on_device and (not self.check or check in self.check)

    @property
    def expired(self) -> bool:
        return self.expires < datetime.date.today()


class PolicyFile(Section):
    version: Version
    specs: Texts
    """Spec files, folders or bundled names."""
    cases: Texts = ()
    """Gate only the cases that match one of these patterns."""
    large: Flag = True
    """Whether large grids must have run."""
    evidence: Annotated[str, ReadBy(_one_of("evidence", _EVIDENCE)), WithJsonSchema({"enum": _EVIDENCE})] = "hardware"
    """`emulated` also accepts emulation, which suits a pull request."""
    devices: Annotated[dict[str, Texts], BeforeValidator(fields.named(fields.label))] = Field(default_factory=dict)
    """For a device type, patterns of models. A case must pass on each."""
    require_checks: Checks = ()
    """Checks and sanitizer tools that must have run, even if a report is older than they are."""
    waivers: Annotated[tuple[Waiver, ...], BeforeValidator(lambda node: fields.expect(node, list, "a list"))] = ()

    def admits(self, identifier: str) -> bool:
        return not self.cases or any(matches(pattern.text, identifier) for pattern in self.cases)


@dataclass(frozen=True)
class Policy:
    file: PolicyFile
    cases: list[Case]  # those that are gated
    left_out: list[Case]
    warnings: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[Path]:
        """Its own, and those of its specs."""
        specs = {case.spec for case in (*self.cases, *self.left_out)}
        return [self.file.place().file, *(file for spec in specs for file in spec.files)]

    @cached_property
    def implementations(self) -> dict[str, list[Case]]:
        """The gated cases of each."""
        return by_implementation(self.cases)

    def models(self, case: Case) -> list[str | None]:
        """The patterns of those that it must pass on. None stands for any one."""
        return [node.text for node in self.file.devices.get(case.device, ())] or [None]

    def accepts(self, record: Record) -> bool:
        """As evidence."""
        return self.file.evidence != "hardware" or not record.is_emulated

    def waivers(self, identifier: str) -> list[Waiver]:
        return [waiver for waiver in self.file.waivers if not waiver.expired and waiver.names(identifier)]

    def excuse(self, identifier: str, checks: Iterable[str], device: str) -> str | None:
        """The reasons of the waivers that cover these failed checks, if all are covered."""
        waivers = self.waivers(identifier)
        found = [next((w.reason for w in waivers if w.covers(check, device)), "") for check in checks]
        return "; ".join(dict.fromkeys(found)) if all(found) else None


def _outdated(patterns: Iterable[Node], cases: list[Case]) -> Iterator[tuple[Node, list[str]]]:
    """Each pattern that matches no case, with the grids in which another release may have generated one.

    Raises SpecError if there is no such grid, since the pattern is then a typo.
    """
    for pattern in patterns:
        is_for_tests = f"/{check_calls.IMPLEMENTATION}/" in pattern.text  # only reports list the calls of `check`
        if is_for_tests or any(matches(pattern.text, case.id) for case in cases):
            continue
        if not (grids := _grids_meant(pattern.text, cases)):
            raise SpecError(pattern.place, f"the pattern {pattern.text!r} matches no case; it must cover a whole id")
        yield pattern, grids


def _grid_of(case: Case) -> str:
    """The start of its id."""
    return f"{case.spec.name}/{case.implementation}/{case.grid}/"


def _grids_meant(pattern: str, cases: Iterable[Case]) -> list[str]:
    """The grids whose generated cases a bundled spec decides, and in which some id could match the pattern."""
    samples = {_grid_of(case): case for case in cases}
    return [
        start
        for start, case in samples.items()
        if _follows_a_bundled_spec(case.spec, case.grid) and _could_match(pattern, start, _words(case.spec, case.grid))
    ]


def _follows_a_bundled_spec(spec: loading.Spec, name: str) -> bool:
    files = {section.place().file for section in (spec.grid(name), spec.domain) if section}
    return bool(spec.grid(name).generate) and not files.isdisjoint(lookup.bundled().values())


def _words(spec: loading.Spec, name: str) -> str:
    """All that the last part of an id may hold, other than numbers."""
    axes = [*(spec.domain.axes if spec.domain else ()), *spec.grid(name).axes]
    rows = [row for axis in axes for row in getattr(axis, "rows", ())]
    return " ".join([*spec.axes, *rows, *spec.variation_names, *variations.LAYOUTS, *variations.VALUES])


def _could_match(pattern: str, start: str, words: str) -> bool:
    rests = (pattern[cut:] for cut in range(len(pattern)) if matches(pattern[:cut], start))
    return any("/" not in rest and all(word in words for word in re.findall(r"[^\W\d]\w*", rest)) for rest in rests)


def load(path: Path) -> Policy:
    if not path.is_file():
        raise UsageError(f"there is no policy file {path}")
    root = document.read(path := path.resolve())
    fields.check_version(root)
    file = PolicyFile.model_validate(root)
    warnings: list[str] = []
    roster, every = Roster(warnings=warnings), list[Case]()
    for item in file.specs:
        try:
            found = lookup.find(item.text, path.parent)
        except UsageError as error:
            raise SpecError(item.place, str(error)) from None
        for other in found:
            if other != path and (spec := roster.admit(other, is_named=len(found) == 1)):
                every += expand(spec)
    whole_grids: set[str] = set()
    for pattern, grids in _outdated(file.cases, every):
        whole_grids.update(grids)
        warnings.append(f"{pattern.place}: {pattern.text!r} {_OUTDATED}, so all of {grids[0]}* is gated in its place")
    for pattern, _ in _outdated((pattern for waiver in file.waivers for pattern in waiver.cases), every):
        warnings.append(f"{pattern.place}: {pattern.text!r} {_OUTDATED}, so it waives nothing")
    kinds = sorted({case.device for case in every})
    for kind, models in file.devices.items():
        if kind not in kinds:
            raise SpecError(models[0].place, unknown("device type", kind, kinds))

    def gated(case: Case) -> bool:
        return (file.large or not case.large) and (file.admits(case.id) or _grid_of(case) in whole_grids)

    if not (cases := list(filter(gated, every))):
        raise SpecError(file.place(), "the policy gates no case")
    return Policy(file, cases, [case for case in every if not gated(case)], warnings)
