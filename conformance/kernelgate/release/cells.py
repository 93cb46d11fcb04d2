"""What the page says of one implementation on one device."""

import math
import statistics
from collections import Counter, defaultdict

from kernelgate.model.findings import without_numbers
from kernelgate.release.records import Circumstances, Record
from kernelgate.release.rows import TONES, Row

_BINS = 10  # of margins from 0 to 1; one more holds exact zeros, and one those beyond


class Cell:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.bins = [0] * (_BINS + 2)
        self.worst = 0.0
        self.blocks = False
        self.paths: Counter[str] = Counter()  # the device kernels of a call -> cases
        self.refusals: defaultdict[str, list[str]] = defaultdict(list)  # those that differ only in numbers
        self.gradients: Counter[str] = Counter()  # what is said of the backward pass -> cases
        self.spreads: defaultdict[str, list[float]] = defaultdict(list)  # by output

    def add(self, row: Row) -> None:
        self.counts[row.outcome] += 1
        self.blocks |= bool(row.blocks) or TONES[row.outcome] == "bad"
        if row.record:
            self._add_result(row.record)

    def _add_result(self, record: Record) -> None:
        run, own = record.run, record.own
        if (margin := record.margin) is not None:
            self.bins[_BINS + 1 if margin > 1 else max(math.ceil(margin * _BINS), 0)] += 1
            self.worst = max(self.worst, margin)
        if run.kernels:
            self.paths[path_of(run)] += 1
        if refusal := own.get("refusal"):
            self.refusals[without_numbers(refusal)].append(refusal)
        if run.judged and (backward := run.properties.get("backward")):
            self.gradients[backward] += 1
        for name, value in own.items():
            if name.startswith("output.") and name.endswith(".spread") and 0 < (spread := _number(value)) < 1:
                self.spreads[name.removeprefix("output.").removesuffix(".spread")].append(spread)

    @property
    def outcomes(self) -> list[tuple[str, int]]:
        return [(outcome, self.counts[outcome]) for outcome in TONES if outcome in self.counts]

    @property
    def bits(self) -> dict[str, tuple[float, float]]:
        """For each output under `auto`: the fewest bits that rounding leaves right in a case, and the median."""
        return {
            name: (-math.log2(max(spreads)), -math.log2(statistics.median(spreads)))
            for name, spreads in self.spreads.items()
        }


def path_of(run: Circumstances) -> str:
    return " ".join(sorted(run.kernels))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
