"""Describe wrong elements: how many, where, the worst few, and any pattern."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kernelgate.model.errors import told_from
from kernelgate.tensors.bits import Index, bits
from kernelgate.tensors.rounding import PACKED, is_integer, widen

SHOWN = 5
_MAP = (24, 48)  # cells
_ENOUGH = 8  # wrong elements, below which a pattern in their values is chance


@dataclass
class _Extent:
    """The indices of one dimension at which some element is wrong."""

    low: int
    high: int
    step: int = 0

    def include(self, indices: Tensor) -> None:
        self.step = math.gcd(self.step, *(indices[:64] - self.low).tolist())
        if self.step > 1:
            self.step = math.gcd(self.step, *((indices - self.low) % self.step).unique().tolist())
        self.low, self.high = min(self.low, int(indices[0])), max(self.high, int(indices[-1]))

    def describe(self, size: int, one: str, many: str, count: int) -> str | None:
        if size == 1:
            return None
        if self.low == self.high:
            return f"the last {one} ({self.low})" if self.low == size - 1 else f"{one} {self.low}"
        if self.step > 1 and self.high - self.low > 2 * self.step and count >= _ENOUGH:
            return f"{many} {self.low} to {self.high} in steps of {self.step}"
        if self.low > 0 and self.high == size - 1:
            return f"{many} from {self.low}"
        return f"{many} {self.low} to {self.high}" if self.high - self.low + 1 < size else None


class Mismatches:
    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self.count = 0
        self.has_infinite_error = False  # some wrong element is NaN or Inf, or should have been
        self._extents: dict[int, _Extent] = {}
        self._worst: list[tuple[tuple[float, float], str]] = []
        self._zeros = self._nans = 0
        self._ratios = (math.inf, -math.inf)
        self._plane = (math.prod(self.shape[:-1]), math.prod(self.shape[-1:]))  # the last axis, and all the others
        self._cells: Tensor | None = None

    def add(
        self,
        index: Index,
        judged: Tensor | None,
        severity: Tensor,
        got: Tensor,
        candidates: Sequence[Tensor] = (),
        word: str = "expected",
        allowed: Tensor | None = None,
    ) -> None:
        """Record the elements of a piece whose severity is above 1. The tensors hold its judged elements."""
        wrong = (severity > 1).nonzero()[:, 0]
        if not len(wrong):
            return
        self.count += len(wrong)
        rest = wrong if judged is None else judged.reshape(-1).nonzero()[wrong, 0]
        coordinates: list[Tensor] = []
        for dimension, part in reversed(list(enumerate(index))):
            at = rest % (part.stop - part.start) + part.start
            rest = rest // (part.stop - part.start)
            coordinates.insert(0, at)
            indices = at.unique()
            self._extents.setdefault(dimension, _Extent(int(indices[0]), int(indices[0]))).include(indices)

        self._note_cells(coordinates or [wrong])
        values = widen(got)[wrong]
        expected = widen(candidates[0])[wrong] if candidates else values
        self._note_values(values, expected if candidates else None)
        distance = (values - expected).abs().nan_to_num(math.inf, math.inf) if candidates else severity[wrong] * 0
        self.has_infinite_error |= bool(distance.isinf().any())
        rank = severity[wrong].double()
        worst = torch.where(rank.isinf(), 2.0**1000, rank) if rank.isfinite().any() else distance.double()
        for i in worst.argsort(descending=True, stable=True)[:SHOWN].tolist():
            j = int(wrong[i])
            line = f"{[int(at[i]) for at in coordinates]} got {number(got[j])}"
            if candidates:
                line += f", {word} " + " or ".join(dict.fromkeys(number(candidate[j]) for candidate in candidates))
            if allowed is not None and math.isfinite(distance[i]) and math.isfinite(allowed[j]):
                error, limit = float(distance[i]), float(allowed[j])
                line += f": off by {told_from(error, limit)}, allowed {told_from(limit, error)}"
            self._worst.append(((float(rank[i]), float(distance[i])), line))
        self._worst = sorted(self._worst, key=lambda item: item[0], reverse=True)[:SHOWN]

    def _note_cells(self, coordinates: list[Tensor]) -> None:
        (rows, columns), (high, wide) = self._plane, map(min, self._plane, _MAP)
        row = torch.zeros_like(coordinates[-1])
        for at, size in zip(coordinates[:-1], self.shape, strict=False):
            row = row * size + at
        cells = (row * high // rows * wide + coordinates[-1] * wide // columns).bincount(minlength=high * wide)
        self._cells = cells.view(high, wide).cpu() + (0 if self._cells is None else self._cells)

    def map(self) -> str | None:
        """The shape, then a coarse picture: a digit for each cell, from 0 for no wrong element to 9 for all."""
        if self._cells is None:
            return None
        heights, widths = map(_cell_sizes, self._plane, self._cells.shape)
        sizes = heights[:, None] * widths
        digits = ((8 * self._cells + sizes - 1) // sizes + (self._cells == sizes)).tolist()
        return f"{','.join(map(str, self.shape))};{'/'.join(''.join(map(str, row)) for row in digits)}"

    def _note_values(self, got: Tensor, expected: Tensor | None) -> None:
        if expected is None:
            return
        self._zeros += int((got == 0).sum())
        self._nans += int(got.isnan().sum())
        low, high = (got / expected).real.nan_to_num(math.inf, math.inf, -math.inf).aminmax()
        self._ratios = (min(self._ratios[0], float(low)), max(self._ratios[1], float(high)))

    def lines(self) -> list[str]:
        """What follows a headline: the place, a pattern in the values, and the worst elements."""
        names = {len(self.shape) - 1: ("column", "columns"), 0: ("row", "rows")} if len(self.shape) == 2 else {}
        places = []
        for dimension, extent in sorted(self._extents.items()):
            suffix = f" of dim {dimension}" if len(self.shape) > 2 else ""
            words = names.get(dimension, ("index", "indices"))
            if place := extent.describe(self.shape[dimension], *words, self.count):
                places.append(place + suffix)
        lines = [f"where: only {' and '.join(places)}"] if places else []
        low, high = self._ratios
        if self.count > 1 and self.count in (self._zeros, self._nans):
            lines.append(f"pattern: every wrong element is {'NaN' if self._nans else 'zero'}")
        elif self.count >= _ENOUGH and math.isfinite(high - low) and high - low < 0.1 * min(abs(low), abs(low - 1)):
            lines.append(f"pattern: every wrong element is about {(low + high) / 2:.3g} times what it should be")
        return lines + [line for _, line in self._worst]


def _cell_sizes(length: int, cells: int) -> Tensor:
    """How many of the indices up to `length` fall in each cell. Index i is in the cell i * cells // length."""
    return torch.tensor([-(-cell * length // cells) for cell in range(cells + 1)]).diff()


def number(element: Tensor) -> str:
    """One element, in few digits that still tell it from its neighbours."""
    if element.dtype in (torch.bool, PACKED):
        return str(bits(element).item())
    if is_integer(element.dtype) or element.is_complex() or element.dtype == torch.float64:
        return repr(element.item())
    return str(np.float32(element.float().item()))
