"""The page's results: a row for each, and a cell for each implementation on each device."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from kernelgate.cases.selection import matches
from kernelgate.model.configs import Status
from kernelgate.model.findings import Grade, without_numbers
from kernelgate.model.records import Record
from kernelgate.release.decision import Decision
from kernelgate.report.junit import Reports

_BINS = 10  # of margins from 0 to 1; one more holds exact zeros, and one those beyond
EMULATED, NO_DEVICE = "emulated", "no device"
UNGATED = "failed outside the policy"
# The outcomes as the page names them, worst first, each with its colour.
TONES = {
    "failed": "bad",
    "error": "bad",
    "no result": "bad",
    "blocking skip": "bad",
    "unproven": "bad",
    "waived": "warn",
    UNGATED: "warn",
    "tolerated": "warn",
    "skipped": "dim",
    "left out": "dim",
    "refused": "dim",
    "passed": "good",
}
_POSITIONS = {name: position for position, name in enumerate([*TONES, *Grade, None])}


class Place(NamedTuple):
    """Of a cell."""

    spec: str
    implementation: str
    device: str

    @classmethod
    def of(cls, identifier: str, device: str) -> "Place":
        spec, implementation, *_ = *identifier.split("/", 2), ""
        return cls(spec, implementation, device)


class Row(NamedTuple):
    """A result, one that is missing, or the failure of a test that is no case."""

    id: str
    place: Place
    outcome: str
    record: Record | None
    blocks: list[str]  # why it does, in words
    message: str = ""  # if it has no record

    @property
    def is_a_call(self) -> bool:
        """Of `check`."""
        return bool(self.record and self.record.test)


def rows_of(reports: Reports, decision: Decision) -> list[Row]:
    """The worst first."""
    rows = [_row(record, decision) for record in reports.records]
    rows += _missing(rows, decision)
    rows += [_other_failure(name, text, decision) for name, text in reports.other_failures.items()]
    return sorted(rows, key=_severity)


def _severity(row: Row) -> tuple[int, int, float]:
    grade, margin = (row.record.verdict.grade(), row.record.verdict.margin) if row.record else (None, None)
    return _POSITIONS[row.outcome], _POSITIONS[grade], -(margin or 0)


def _failed_as(identifier: str, outcome: str, decision: Decision) -> str:
    return "waived" if identifier in decision.waived else UNGATED if identifier in decision.outside else outcome


def _row(record: Record, decision: Decision) -> Row:
    blocks = [problem.words + problem.detail for problem in decision.problems_of(record)]
    blocks += decision.unproven.get(record, [])
    outcome: str = record.outcome
    if record.has_failed:
        outcome = "tolerated" if record.is_tolerated else _failed_as(record.id, outcome, decision)
    elif blocks:
        outcome = "blocking skip" if outcome == "skipped" else "unproven"
    else:
        outcome = "left out" if record.is_left_out else "refused" if outcome == "rejected" else outcome
    device = EMULATED if record.is_emulated else NO_DEVICE if record.device == "none" else record.device
    return Row(record.id, Place.of(record.id, device), outcome, record, blocks)


def _missing(present: list[Row], decision: Decision) -> list[Row]:
    """Each goes in the cell that would otherwise look complete, if there is just one."""
    devices: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for place in {row.place for row in present}:
        devices[place[:2]].append(place.device)
    rows = []
    for identifier, problems in decision.blocking.items():
        for problem in (problem for problem in problems if problem.is_missing):
            place = Place.of(identifier, problem.device or NO_DEVICE)
            fitting = [device for device in devices[place[:2]] if matches(problem.device or "*", device)]
            place = place._replace(device=fitting[0]) if len(fitting) == 1 else place
            rows.append(Row(identifier, place, "no result", None, [problem.words]))
    return rows


def _other_failure(name: str, text: str, decision: Decision) -> Row:
    blocks = [problem.words for problem in decision.blocking.get(name, ()) if not problem.is_missing]
    return Row(
        name, Place("other tests", "pytest", NO_DEVICE), _failed_as(name, "failed", decision), None, blocks, text
    )


def cells_of(rows: Iterable[Row]) -> dict[Place, "Cell"]:
    """Those that block come first."""
    by_place: defaultdict[Place, list[Row]] = defaultdict(list)
    for row in rows:
        by_place[row.place].append(row)
    cells = [(place, Cell(own)) for place, own in by_place.items()]
    return dict(sorted(cells, key=lambda item: (not item[1].blocks, item[0])))


def path_of(record: Record) -> str:
    return " ".join(sorted(set(record.verdict.kernels)))


class Cell:
    """What the page says of one implementation on one device."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.records = [row.record for row in rows if row.record]
        self.outcomes = Counter(row.outcome for row in rows)  # the worst first, as the rows are
        self.blocks = any(TONES[outcome] == "bad" for outcome in self.outcomes)
        self.margins = [margin for record in self.records if (margin := record.verdict.margin) is not None]
        self.paths = Counter(path_of(record) for record in self.records if record.verdict.kernels)
        self.gradients = Counter(record.backward for record in self.records if record.backward and record.is_judged)

    @cached_property
    def grades(self) -> Counter[Grade | None]:
        """Of the cases that failed."""
        return Counter(row.record.verdict.grade() for row in self.rows if row.outcome == "failed" and row.record)

    @cached_property
    def failed_within_the_tolerance(self) -> int:
        """A margin is that of the first call's values, and a case may fail in other ways."""
        return sum(r.has_failed and r.verdict.margin is not None and r.verdict.margin <= 1 for r in self.records)

    @cached_property
    def bins(self) -> list[int]:
        counts = Counter(_BINS + 1 if margin > 1 else math.ceil(max(margin, 0) * _BINS) for margin in self.margins)
        return [counts[place] for place in range(_BINS + 2)]

    @cached_property
    def refusals(self) -> list[list[str]]:
        """In groups that differ only in numbers."""
        alike: defaultdict[str, list[str]] = defaultdict(list)
        for refusal in filter(None, (record.verdict.refusal for record in self.records)):
            alike[without_numbers(refusal)].append(refusal)
        return list(alike.values())

    @cached_property
    def configs(self) -> dict[str, Counter[Status]]:
        """The cases in which each of a tuner's had each status. Those that failed come first, then the unjudged."""
        found: defaultdict[str, Counter[Status]] = defaultdict(Counter)
        for pairs, count in Counter(tuple(record.verdict.configs.items()) for record in self.records).items():
            for name, status in pairs:
                found[name][status] += count
        return dict(sorted(found.items(), key=lambda item: (-item[1][Status.FAILED], bool(item[1][Status.PASSED]))))

    @cached_property
    def bits(self) -> dict[str, tuple[float, float]]:
        """For each output under `auto`: the fewest bits that rounding leaves right in a case, and the median."""
        spreads: defaultdict[str, list[float]] = defaultdict(list)
        for output, spread in self._spreads():
            spreads[output].append(spread)
        return {name: (-math.log2(max(some)), -math.log2(statistics.median(some))) for name, some in spreads.items()}

    def _spreads(self) -> Iterator[tuple[str, float]]:
        for record in self.records:
            for output, figures in record.verdict.figures.items():
                if 0 < figures.get("spread", 0) < 1:
                    yield output, figures["spread"]
