"""A policy's pattern that matches no case is a typo, unless it named cases that another release generated."""

import re
from collections.abc import Iterable

from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import matches
from kernelgate.spec import finding, variations
from kernelgate.spec.loading import Spec


def grid_of(case: Case) -> str:
    """The start of its id."""
    return f"{case.spec.name}/{case.implementation}/{case.grid}/"


def grids_meant(pattern: str, cases: Iterable[Case]) -> list[str]:
    """The grids whose generated cases a bundled spec decides, and in which some id could match the pattern."""
    samples = {grid_of(case): case for case in cases}
    return [
        start
        for start, case in samples.items()
        if _follows_a_bundled_spec(case.spec, case.grid) and _could_match(pattern, start, _words(case.spec, case.grid))
    ]


def _follows_a_bundled_spec(spec: Spec, name: str) -> bool:
    files = {section.place().file for section in (spec.grid(name), spec.domain) if section}
    return bool(spec.grid(name).generate) and not files.isdisjoint(finding.bundled().values())


def _words(spec: Spec, name: str) -> str:
    """All that the last part of an id may hold, other than numbers."""
    axes = [*(spec.domain.axes if spec.domain else ()), *spec.grid(name).axes]
    rows = [row for axis in axes for row in getattr(axis, "rows", ())]
    return " ".join([*spec.axes, *rows, *spec.variation_names, *variations.LAYOUTS, *variations.VALUES])


def _could_match(pattern: str, start: str, words: str) -> bool:
    rests = (pattern[cut:] for cut in range(len(pattern)) if matches(pattern[:cut], start))
    return any("/" not in rest and all(word in words for word in re.findall(r"[^\W\d]\w*", rest)) for rest in rests)
