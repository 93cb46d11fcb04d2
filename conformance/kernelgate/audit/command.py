"""`kernelgate audit`."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from kernelgate.audit import confined, survivors
from kernelgate.audit.blind_spots import blind_spots
from kernelgate.cases.expansion import Case, expand
from kernelgate.model.errors import UsageError, counted, printable
from kernelgate.model.narrator import narrating
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Function


class _Report(NamedTuple):
    """On one implementation."""

    headline: str
    survivors: list[str]
    advice: list[str]


def audit(specs: Iterable[Spec], seed: int) -> bool:
    """Print what each implementation's cases would let through. True if a fault survives."""
    survived = False
    for spec in specs:
        for warning in spec.warnings:
            print(printable(f"warning: {warning}"))
        if spec.examples:
            raise UsageError(f"{spec.name} has `examples`, and `audit` needs a spec that states its outputs")
        with narrating(f"trying faults on the cases of {spec.name}"):
            every = [case for case in expand(_with_stand_ins(spec)) if not case.large and not case.plan().must_refuse]
            groups = itertools.groupby(every, lambda case: case.implementation)
            reports = {name: _report(list(group), seed) for name, group in groups}
        if not every:
            print(f"{spec.name}: nothing to audit, since all its cases are large or must be refused")
        survived |= any(report.survivors for report in reports.values())
        for line in _lines(spec, reports):
            print(printable(line), flush=True)
    return survived


def _report(cases: list[Case], seed: int) -> _Report:
    plans = [case.plan() for case in cases]
    findings = survivors.find(plans, seed)
    found, in_regions = findings.survivors(), confined.find(cases, seed)
    count = findings.count + in_regions.faults
    stopped = f"{count - len(found) - in_regions.surviving} of {counted(count, 'fault')}"
    advice = [*findings.advice(), *blind_spots(cases, plans)]
    return _Report(f"its {counted(len(cases))} would stop {stopped}", found + in_regions.lines, advice)


def _lines(spec: Spec, reports: dict[str, _Report]) -> Iterator[str]:
    """Each remark once, with the implementations that it is about unless that is all of them."""
    headlines: defaultdict[str, list[str]] = defaultdict(list)
    remarks: defaultdict[str, list[str]] = defaultdict(list)
    for name, report in reports.items():
        headlines[report.headline].append(f"{spec.name}/{name}" if spec.implementations else spec.name)
        for line in [f"SURVIVES: {line}" for line in report.survivors] + [f"advice: {line}" for line in report.advice]:
            remarks[line].append(name)
    for headline, titles in headlines.items():
        yield f"{', '.join(titles)}: {headline}"
    for line, names in sorted(remarks.items(), key=lambda item: item[0].startswith("advice")):
        yield f"  {line}" if len(names) == len(reports) else f"  {line} (in {', '.join(names)})"


def _with_stand_ins(spec: Spec) -> Spec:
    """A spec can be audited before its kernel is written. No call is made, so any name will do."""
    own = spec.with_stand_in().implementations
    changed = {name: i.model_copy(update={"call": Function("any", "any", i.place())}) for name, i in own.items()}
    return replace(spec, implementations=changed)
