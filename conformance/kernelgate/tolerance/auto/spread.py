"""How far noisy runs of the oracle stray from its exact answer."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.tensors.bits import Index, pieces
from kernelgate.tensors.rounding import is_integer, widen

_SAMPLE = 4096  # elements whose median stands for the whole tensor's
# The share of the median spread that an element gets, if one of few runs may have moved it little by chance.
_FLOOR, _FLOOR_OF_ONE_RUN = 0.5, 1.4
_ROW = 16  # elements, from which a row's spread says how large its own values are


class Exact(NamedTuple):
    """The exact answer for one output. A complex one has a last dimension more, for its two parts."""

    values: Tensor  # before their final rounding
    dtype: torch.dtype  # the output's
    ignored: Tensor | None
    is_discrete: bool  # it is made of whole numbers, which move only by jumps
    is_indices: bool  # so a value between two right ones is not right
    is_packed: bool  # an element may hold several codes, each of which moves alone

    def pieces(self) -> Iterator[Index]:
        return pieces(self.values.shape, in_cache=self.values.is_cpu)

    def unignored(self, values: Tensor, index: Index) -> Tensor:
        """With zeros in the ignored places."""
        return values if self.ignored is None else values.masked_fill(self.ignored[index], 0)


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_whole(values: Tensor) -> bool:
    return is_integer(values.dtype) or not values.frac().nan_to_num_(0).any()


class Floors(NamedTuple):
    """What a kernel may do that no run of the oracle's own formula shows."""

    least: float  # a spread that every element has, since hardware flushes tiny results
    roundoff: float  # of a step
    has_functions: bool


class Spread:
    """Only sums are kept, so its memory does not grow with the number of runs."""

    def __init__(self, exact: Exact, floors: Floors) -> None:
        self.exact, self.floors = exact, floors
        self.negligible = 0.0  # a spread that every element has, as a share of the typical values
        self.runs = 0
        self._squares = torch.zeros_like(exact.values, dtype=torch.float64, memory_format=torch.contiguous_format)
        self._leans = 0.0  # the sum of each run's squared lean
        self._sizes = self._squared_sizes = 0.0  # of each run's total deviation
        self._medians: tuple[float, float] | None = None
        # Squares of float64 values can overflow or vanish, so deviations are stored in this unit.
        self._unit = _unit_of(exact)

    def add(self, run: Tensor) -> None:
        lean = size = 0.0
        for index in self.exact.pieces():
            exact = widen(self.exact.values[index])
            deviation = self.exact.unignored((widen(run[index]) - exact).nan_to_num_(0, 0, 0), index)
            if self._unit != 1:
                deviation /= self._unit
            self._squares[index].addcmul_(deviation, deviation)
            own_lean, own_size = torch.stack([(deviation * exact.sign()).nansum(), deviation.abs().sum()]).tolist()
            lean, size = lean + own_lean, size + own_size
        self.runs, self._medians = self.runs + 1, None
        self._leans += lean * lean
        self._sizes, self._squared_sizes = self._sizes + size, self._squared_sizes + size * size

    def own(self, index: Index) -> Tensor:
        """Each element's root-mean-square deviation."""
        return self._squares[index].sqrt().mul_(self._unit / self.runs**0.5)

    def floored(self, own: Tensor, size: Tensor) -> Tensor:
        """The spreads of a piece, raised toward the median, but not where that would let a small value be anything."""
        of_all, of_the_live = self._medians = self._medians or self._median_spreads()
        floors, usual_size = self.floors, self._median_size
        floor = max(_FLOOR, _FLOOR_OF_ONE_RUN / self.runs**0.4) * of_the_live
        plausible = torch.maximum(own * (1 + 30 / self.runs), size / 32).clamp_(max=floor)
        if own.dim() and own.shape[-1] >= _ROW:
            plausible = torch.minimum(plausible, own.mean(-1, keepdim=True) * 2)
        # A kernel's own formula may round a value of the usual size where the oracle's happens to be exact.
        for_all = max(min(floor, 2 * floors.roundoff * usual_size), floors.least)
        if usual_size < of_all:  # the values are only what rounding leaves of terms that cancel
            for_all = max(for_all, of_all)
        if floors.has_functions:  # hardware's are approximate even where the answer is round, as exp(0) / 1 is
            plausible = torch.maximum(plausible, size.nan_to_num(0, 0).mul_(floors.roundoff / 2))
        if self.negligible:  # rows may differ in size. By their roots, a few peaks count for little
            typical = size.nan_to_num(0, 0).sqrt_().mean(-1, keepdim=True).square_().clamp_(min=self._upper_size)
            plausible = torch.maximum(plausible, typical.mul_(self.negligible))
        return torch.maximum(own, plausible).clamp_(min=for_all)

    def _median_spreads(self) -> tuple[float, float]:
        """Of all elements, and of those that no ReLU or mask has shut off, which may be the fewer."""
        squares, sizes = self._sample(self._squares), self._sample(self.exact.values)
        is_shut = (squares == 0) & ((sizes == 0) | sizes.isinf())
        medians = torch.stack([squares.median(), squares.masked_fill(is_shut, math.nan).nanmedian().nan_to_num(0)])
        of_all, of_the_live = (self._unit * math.sqrt(median / self.runs) for median in medians.tolist())
        return of_all, of_the_live

    @cached_property
    def _median_size(self) -> float:
        return float(self._sample(self.exact.values).median())

    @cached_property
    def _upper_size(self) -> float:
        """The upper quartile, which is still typical if an activation shuts half the values off."""
        return float(self._sample(self.exact.values).nan_to_num_(0, 0).quantile(0.75, interpolation="higher"))

    def _sample(self, values: Tensor) -> Tensor:
        """Of their sizes."""
        values = values.reshape(-1) if self.exact.ignored is None else values[~self.exact.ignored]
        sample = values[:: len(values) // _SAMPLE | 1].double().abs().nan_to_num_(0, math.inf)
        return sample if len(sample) else sample.new_zeros(1)

    @property
    def lean(self) -> float:
        """The usual size of a run's summed error away from zero."""
        return self._unit * math.sqrt(self._leans / self.runs)

    @property
    def coherence(self) -> float:
        """How much the size of a whole run's error varies. It is near 0 unless many elements share one rounding."""
        if not self._sizes:
            return 0.0
        variance = self.runs * self._squared_sizes / self._sizes / self._sizes - 1
        return min(math.sqrt(max(variance, 0)), 0.75) if math.isfinite(variance) else 0.75


def _unit_of(exact: Exact) -> float:
    if exact.dtype != torch.float64 or not exact.values.numel():
        return 1.0
    return float(exact.values.nan_to_num(0, 0, 0).abs().max()) or 1.0
