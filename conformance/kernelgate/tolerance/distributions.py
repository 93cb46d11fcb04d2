"""The rule `distribution`: could these draws have come from the oracle's distribution?

Each test counts the draws that fall in one set of choices, such as each row's eight likeliest. If the draws are
independent, Chernoff's bound limits the chance that a right sampler's count strays as far as the kernel's has.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.answers import Distribution
from kernelgate.model.errors import OracleError
from kernelgate.tensors.seeds import seed_for

FALSE_ALARMS = 1e-9  # the most for one judgement. A case makes far fewer than a thousand
_SLACK = 2.0**-20  # in the probability of a set, for a kernel's own rounding
_EIGHTHS = [eighth / 8 for eighth in range(1, 8)]


class Family(NamedTuple):
    """A way to sort each row's choices into numbered classes."""

    title: str
    names: list[str]  # of the classes
    classes: Tensor  # [rows, choices]


class Outcome(NamedTuple):
    margin: float
    problem: str | None


class Chances:
    """An oracle's answer, as one row of probabilities for each element of the output."""

    def __init__(self, name: str, answer: Distribution, shape: tuple[int, ...], device: torch.device) -> None:
        least, most = answer.least, answer.least if answer.most is None else answer.most
        for bound in (least, most):
            if (
                not isinstance(bound, Tensor)
                or bound.shape[:-1] != shape
                or bound.shape != least.shape
                or not bound.dim()
            ):
                found = list(bound.shape) if isinstance(bound, Tensor) else type(bound).__name__
                raise OracleError(
                    f"{name}: Distribution needs the shape {list(shape)} and one dimension more, not {found}"
                )
        least, most = (
            b.detach().to(device, torch.float64).reshape(math.prod(shape), b.shape[-1]) for b in (least, most)
        )
        self.shape, self.is_defined = shape, (least + most).isfinite().all(1)
        self.least, self.most = (bound.masked_fill(~self.is_defined[:, None], 0) for bound in (least, most))
        is_sound = (self.least.sum(1) <= 1.01) & (self.most.sum(1) >= 0.99)
        if not (is_sound | ~self.is_defined).all() or not ((self.least >= 0) & (self.least <= self.most)).all():
            raise OracleError(f"{name}: the oracle's probabilities cannot lie between their bounds and add up to 1")
        # An oracle that works in 16 or 32 bits leaves its sums a little off.
        self.least /= self.least.sum(1, keepdim=True).clamp(min=1)
        self.most /= self.most.sum(1, keepdim=True).clamp(0.5, 1)

    def sample(self) -> Tensor:
        """One right answer, which is the same each time."""
        room = self.most - self.least
        share = (1 - self.least.sum(1, keepdim=True)) / room.sum(1, keepdim=True).clamp(min=1e-300)
        totals = (self.least + room * share.clamp(0, 1)).cumsum(1)
        generator = torch.Generator().manual_seed(seed_for("a sample of a distribution"))
        uniform = torch.rand(len(totals), 1, dtype=torch.float64, generator=generator)
        drawn = torch.searchsorted(totals, uniform.to(totals.device) * totals[:, -1:], right=True)
        return drawn.masked_fill(~self.is_defined[:, None], 0).view(self.shape)

    def judged_rows(self, ignored: Tensor | None) -> Tensor:
        return self.is_defined if ignored is None else self.is_defined & ~ignored.reshape(-1).to(self.most.device)

    def judge(self, calls: Tensor, ignored: Tensor | None = None) -> Outcome:
        """`calls` has the outputs of several calls, along its first dimension."""
        rows = self.judged_rows(ignored)
        if not rows.any():
            return Outcome(0.0, None)
        draws = calls.to(self.most.device, torch.int64).reshape(len(calls), -1).T
        within = draws.clamp(0, self.most.shape[1] - 1)
        impossible = ((draws != within) | (self.most.gather(1, within) == 0)) & rows[:, None]
        if impossible.any():
            row, call = impossible.nonzero()[0].tolist()
            count = f"{int(impossible.sum()):,} of {int(rows.sum()) * len(calls):,}"
            return Outcome(
                math.inf, f"{count} draws have no chance at all, such as {int(draws[row, call])} in row {row}"
            )
        sets = [found for family in self._families for found in self._test(family, within, rows)]
        surprise, words = max(sets)
        margin = surprise / math.log(2 * len(sets) / FALSE_ALARMS)
        return Outcome(margin, f"{words} (the rule distribution)" if margin > 1 else None)

    def _test(self, family: "_Totalled", draws: Tensor, rows: Tensor) -> Iterator[tuple[float, str]]:
        """For each set: minus the logarithm of the bound on its count's chance, and the count in words."""
        total = int(rows.sum()) * draws.shape[1]
        counts = family.classes.gather(1, draws)[rows].flatten().bincount(minlength=len(family.members))
        counts = counts.double() @ family.members
        shares, lows, highs = torch.stack([counts / total, family.low[rows].mean(0), family.high[rows].mean(0)]).cpu()
        nearest = shares.clamp(lows - _SLACK, highs + _SLACK).clamp(_SLACK, 1 - _SLACK)
        columns = torch.stack([total * divergence(shares, nearest), shares, lows, highs]).tolist()
        for name, surprise, share, low, high in zip(family.sets, *columns, strict=True):
            due = f"{low:.2%}" if high - low < 5e-5 else f"{low:.2%} to {high:.2%}"
            yield surprise, f"{share:.2%} of {total:,} draws are {name}, where {due} is due"

    @cached_property
    def _families(self) -> "list[_Totalled]":
        return [_Totalled(family, self.least, self.most) for family in _families(self.most)]


class _Totalled:
    """A family's sets, which are each class and each run of classes from the first, with each row's chance of them."""

    def __init__(self, family: Family, least: Tensor, most: Tensor) -> None:
        names, self.classes = family.names, family.classes.to(torch.uint8)
        runs = range(1, len(names) - 1)
        self.sets = [family.title.format(name) for name in [*names, *(f"{names[0]} to {names[end]}" for end in runs)]]
        one = torch.eye(len(names), dtype=torch.float64, device=most.device)
        self.members = torch.cat([one, one.cumsum(1)[:, 1:-1]], 1)  # [classes, sets]
        lows, highs = (b.new_zeros(len(b), len(names)).scatter_add_(1, family.classes, b) for b in (least, most))
        self.low = torch.maximum(lows @ self.members, 1 - highs @ (1 - self.members)).clamp(0, 1)
        self.high = torch.minimum(highs @ self.members, 1 - lows @ (1 - self.members)).clamp(0, 1)


def _families(most: Tensor) -> Iterator[Family]:
    """None depends on the draws, or the bound would not hold."""
    size = most.shape[1]
    index = torch.arange(size, device=most.device).expand_as(most)
    ordered, order = most.sort(dim=1, descending=True, stable=True)

    def unsorted(classes: Tensor) -> Tensor:
        return torch.empty_like(order).scatter_(1, order, classes)

    powers = [2**bits for bits in range(max(size - 1, 1).bit_length())]
    ranks = [f"#{low + 1}" if high == low + 1 else f"#{low + 1}-{high}" for low, high in _spans(powers, size)]
    yield Family("among the likeliest choices, {}", ranks, unsorted(_classes(index, powers)))

    from_the_end = ((ordered > 0).sum(1, keepdim=True) - 1 - index).clamp(min=0)
    yield Family("among the least likely choices, {}", ranks, unsorted(_classes(from_the_end, powers)))

    before = (ordered.cumsum(1) - ordered) / ordered.sum(1, keepdim=True).clamp(min=1e-300)
    shares = [*_EIGHTHS, *(1 - 2.0**-bits for bits in range(4, 11))]
    names = [f"{low:.1%}-{high:.1%}" for low, high in _spans(shares, 1)]
    yield Family(
        "in the part {} of the probability, counted from the likeliest", names, unsorted(_classes(before, shares))
    )

    is_new = torch.ones_like(order, dtype=torch.bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = (index * is_new).cummax(1).values
    ends = torch.where(is_new.roll(-1, 1), index, size).flip(1).cummin(1).values.flip(1)
    place = torch.where(starts == ends, 3, (index > starts).long() + (index == ends).long())
    yield Family(
        "{} equally likely choices", ["the first of", "in the middle of", "the last of", "not among"], unsorted(place)
    )

    edges = sorted({1, *(math.ceil(size * share) for share in _EIGHTHS), size // 8 * 8, size - 1} - {0, size})
    names = [str(low) if high == low + 1 else f"{low}-{high - 1}" for low, high in _spans(edges, size)]
    yield Family("among the indices {}", names, _classes(index, edges))
    yield Family("indices that leave {} when divided by 8", [str(rest) for rest in range(8)], index % 8)


def _spans(edges: list[float] | list[int], end: int) -> Iterator[tuple[float, float]]:
    return zip([0, *edges], [*edges, end], strict=True)


def _classes(values: Tensor, edges: list[float] | list[int]) -> Tensor:
    return torch.bucketize(
        values.contiguous(), torch.tensor(edges, dtype=values.dtype, device=values.device), right=True
    )


def divergence(seen: Tensor, due: Tensor) -> Tensor:
    """Kullback and Leibler's, between two coins."""
    rest = (1 - seen).clamp(min=0)
    return seen.xlogy(seen / due) + rest.xlogy(rest / (1 - due))
