"""`explore --save`: a spec that repeats what a search found, with no search."""

import itertools
import json
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelgate.cases.domain import MOST
from kernelgate.cases.expansion import Case, product
from kernelgate.model.errors import SpecError, UsageError, shown
from kernelgate.report import targets
from kernelgate.search.explore.causes import Cause
from kernelgate.search.explore.search import Findings
from kernelgate.search.explore.summary import simplest
from kernelgate.spec import editing, loading, lookup, variations
from kernelgate.spec.axes import Axes, as_yaml, spelt
from kernelgate.spec.loading import EXPLORED, Spec
from kernelgate.spec.model import Implementation

_HEADER = "# Written by `kernelgate explore --save`: each failure, every path, and both sides of each switch."


def check_target(target: Path, spec: Spec) -> None:
    """Before the search, so that none of its time is lost."""
    if target.suffix not in lookup.SUFFIXES:
        raise UsageError(f"--save takes a file whose name ends in .yaml, not {shown(target)}")
    if target in spec.files or target.stem == spec.name:
        raise UsageError(f"--save: {shown(target)} will extend {spec.name}, so it needs a name of its own")
    if target.exists() and not (target.is_file() and _HEADER.encode() in target.read_bytes()):
        raise UsageError(f"--save: {shown(target)} exists, and `explore` did not write it, so it is not overwritten")
    if target.exists():
        _saved_before(target, spec)
        _with_grids(editing.text_of(target), [[]], spec, target)
    targets.check_folder("--save", target.parent)


def save(target: Path, searches: Sequence[tuple[Findings, Sequence[Cause]]], kernel_options: Sequence[str]) -> int:
    """All the searches are of one spec. Gives the number of cases. Of a file that exists, every line stays."""
    spec = searches[0][0].listed[0].spec
    before = _saved_before(target, spec) if target.exists() else []
    known = set(map(_identity, before))
    found = (grid for findings, causes in searches for grid in _grids(findings, causes))
    new = [cases for cases in found if not known.issuperset(map(_identity, cases))]
    text = editing.text_of(target) if target.exists() else _opening(spec, kernel_options, target)
    grids = [list(_grid(cases)) for cases in new]
    editing.replace(target, _with_grids(text, grids, spec, target) if new else text)
    return len(before) + sum(map(len, new))


def _opening(spec: Spec, kernel_options: Sequence[str], target: Path) -> str:
    is_bundled = lookup.shortest_name(spec.path, target.parent) == spec.name
    lines = [_HEADER, "version: 1", f"extends: {as_yaml(spec.name if is_bundled else _relative(spec.path, target))}"]
    if candidate := _candidate(spec):
        lines += _implementation(candidate, kernel_options, target)
    return "\n".join([*lines, ""])


def _candidate(spec: Spec) -> Implementation | None:
    """The one from `--kernel`."""
    is_given = spec.replaced or not loading.load(spec.path).implementations
    return spec.implementations["candidate"] if is_given else None


def _with_grids(text: str, grids: Sequence[Sequence[str]], spec: Spec, target: Path) -> str:
    return editing.with_grids(text, grids, EXPLORED, spec.grids, target)


def _saved_before(target: Path, spec: Spec) -> list[Case]:
    """The cases that the file holds already. They stay, since a fault that was mended may come back."""
    try:
        saved = loading.load(target)
    except SpecError as error:
        raise UsageError(f"--save keeps the cases in {shown(target)}, but cannot read them: {error}") from None
    if saved.files[1:2] != (spec.path,):
        raise UsageError(f"--save: {shown(target)} holds cases of another spec than {spec.name}")
    if (given := _candidate(spec)) and given.call not in [own.call for own in saved.implementations.values()]:
        mend = "add it to that file's `implementations`, or name another file"
        raise UsageError(f"--save: {shown(target)} is for another kernel than {given.call}; {mend}")
    return [
        case
        for name, grid in saved.grids.items()
        if grid.place().file == target and grid.explored and not (grid.where or grid.generate)
        for case in product(saved, grid.explored, name)
    ]


def _identity(case: Case) -> str:
    return spelt(case.axes)


def _grids(findings: Findings, causes: Sequence[Cause]) -> Iterator[list[Case]]:
    """Cases share a grid if they have the same axes. An earlier case that a failure needs comes just before it."""
    failures = [case for cause in causes for case in (*cause.smallest.after, cause.smallest.case)]
    chosen = [
        [result for result in results if result.case.id in findings.points] for results in findings.paths.values()
    ]
    others = [simplest(results, findings).case for results in chosen if results]
    sides = [side.point.case for switch in findings.switches for side in (switch.below, switch.above)]
    others += [case for case in sides if case.id in findings.results]
    others += [point.case for point in findings.points.values() if point.plan.most_elements > 2**31]

    def kind(case: Case) -> tuple[bool, list[str]]:
        return case.plan().most_elements > MOST, list(variations.plain(case.axes))

    listed = {case.id for case in findings.listed if case.spec.has_own_grids}  # the new spec inherits these
    cases = {case.id: case for case in (*failures, *sorted(others, key=kind)) if case.id not in listed}
    return (list(group) for _, group in itertools.groupby(cases.values(), kind))


def _grid(cases: Sequence[Case]) -> Iterator[str]:
    yield f"explored: {as_yaml(cases[0].implementation)}"
    if cases[0].large or (not cases[0].spec.grid(cases[0].grid).explored and cases[0].plan().most_elements > MOST):
        yield "large: true"
    names = list(dict.fromkeys(name for case in cases for name in case.axes))
    yield "axes:"
    yield f"  {', '.join(names)}:"
    for row in dict.fromkeys(_row(names, case.axes) for case in cases):
        yield f"    - {row}"


def _row(names: Sequence[str], axes: Axes) -> str:
    values = [axes[name] if name in axes else variations.default_of(name) for name in names]
    return as_yaml(values if len(values) > 1 else values[0])


def _implementation(candidate: Implementation, options: Sequence[str], target: Path) -> Iterator[str]:
    """What `--kernel` and `--kernel-option` gave."""
    module = candidate.call.module
    call = f"{_relative(module, target) if isinstance(module, Path) else module}:{candidate.call.name}"
    keys = {"call": as_yaml(call), "device": candidate.device}
    keys |= {key.strip(): value.strip() for key, _, value in (option.partition("=") for option in options)}
    if candidate.requires:
        paths = [_relative(item, target) if isinstance(item, Path) else item for item in candidate.requires]
        keys["requires"] = json.dumps(paths, ensure_ascii=False)
    yield from ["implementations:", "  candidate:"]
    for key, value in keys.items():  # a value is YAML already, and may be a mapping with no braces
        yield f"    {key}:\n{textwrap.indent(value, ' ' * 6)}" if re.search(r": |\n", value) else f"    {key}: {value}"


def _relative(path: Path, target: Path) -> str:
    return os.path.relpath(path, target.parent)
