"""How far a sum strays if its terms are added one by one, and how much of that a careful kernel may have.

A chain's errors grow with its length, until they would hide the loss of half its terms. A careful kernel adds in blocks
or pairs before that, so its error stays under what losing a thousandth of the terms does.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.tolerance.auto.measuring import LARGEST
from kernelgate.tolerance.auto.precision import SINGLE, Format

# Errors of a chain of k terms, in units of the accumulator's roundoff.
_SCATTER = 0.7  # times sqrt(k) and a partial sum: about twice what adding the terms one by one gives
_DRIFT = 1 / 32  # times k and the sum: small terms of one sign are lost again and again
_EQUAL_DRIFT = 1 / 6  # the same, if the terms are equal: each addition then rounds the same way
# Tensor cores cut each term toward zero, at the accumulator's last bit. With fp32 sums they keep a bit or two more
# while they add a few terms, and then cut the partial sum too.
_CUT_TERMS = 0.28  # times k and the sum
_CUT_PARTIAL_SUMS = 1 / 24  # times k and a partial sum

_LOST = 1e-3  # the share of its terms that no careful fp32 sum loses unseen
SHORT = 2048  # additions, up to which any chain is careful
# What a careful sum may be off by. First, as a share of a thousandth of its total: the most is what a chain of 65,536
# terms on tensor cores needs, or torch's dot product of 2^24 on a CPU. Terms of similar size need less.
_MOST, _LEAST, _IF_SIMILAR = 0.7, 0.25, 0.15
# Then as a share of what a thousandth of its terms come to by chance, which is all that shows if they cancel.
_BY_CHANCE, _BY_CHANCE_ON_TENSOR_CORES = 1 / 256, 1 / 16


class Terms(NamedTuple):
    """What was added up to give each element of a sum."""

    additions: Tensor | float  # that may round
    norm: Tensor  # the root of the sum of their squares
    magnitude: Tensor  # the sum of their sizes, or a bound on it
    midway: Tensor | None = None  # the sum of the first half, or how far that exceeds the total
    operands: Format | None = None  # if they are products
    last: Callable[[], Tensor] | None = None  # gives the last of them
    stages: int = 0  # after each of which a kernel may store the sum so far
    are_exact: bool = False  # the declared accumulator holds every partial sum, in any order
    repeats: Tensor | None = None  # whether most of them equal the one before, and so round as it did
    most_additions: float | None = None  # a bound, which spares `length` a wait for the device

    @property
    def length(self) -> float:
        """The most additions of any element."""
        if self.most_additions is not None:
            return self.most_additions
        if isinstance(self.additions, Tensor):
            return float(self.additions.max()) if self.additions.numel() else 0
        return self.additions


def is_on_tensor_cores(sums: Format, terms: Terms) -> bool:
    return bool(terms.operands and sums.bits > 11 and min(terms.operands.bits, sums.bits) < SINGLE.bits)


def scatter_and_drift(sums: Format, size: Tensor, terms: Terms) -> tuple[Tensor | float, Tensor]:
    """A chain's random error, as a share of a partial sum, and its systematic error, as a share of its total."""
    count = terms.additions
    scatter = _SCATTER * count**0.5 * sums.roundoff
    if not is_on_tensor_cores(sums, terms):
        return scatter, drift(sums, size, terms)
    # Of products, the magnitude is a bound, which normal terms of one sign reach 64% of.
    one_sided = (size / terms.magnitude).mul_(1 / 0.64).clamp_(max=1)
    if sums.bits < SINGLE.bits:
        return scatter, one_sided * (_CUT_TERMS * count * sums.roundoff)
    scatter = scatter + _CUT_PARTIAL_SUMS * count * sums.roundoff
    return scatter, (_DRIFT + _CUT_TERMS / 2 * one_sided) * (count * sums.roundoff)


def drift(sums: Format, size: Tensor, terms: Terms) -> Tensor:
    """The relative error of a chain whose roundings do not average out."""
    one_sided = size / terms.magnitude  # 1 if the terms have one sign, and near 0 if they cancel
    unevenness, are_equal = _evenness(sums, size, terms)
    each = torch.where(are_equal, _EQUAL_DRIFT, one_sided.mul_(unevenness.clamp_(max=1 / 3)).mul_(3 * _DRIFT))
    return each * (terms.additions * sums.roundoff)


def _evenness(sums: Format, size: Tensor, terms: Terms) -> tuple[Tensor, Tensor]:
    """The terms' variance over their mean square, and whether they are so close that all round alike."""
    count = terms.additions + (terms.operands is None)
    growth = terms.additions * sums.roundoff  # a partial sum's rounding, over one term
    unevenness = 1 - (size / terms.norm).square_().div_(count)
    are_equal = unevenness <= (2 * growth) ** 2 + 1e-12
    if terms.repeats is not None:
        return unevenness, terms.repeats.expand_as(are_equal)
    # Terms as far apart as uniform ones round alike only once a sum stops growing, as a narrow one soon does.
    return unevenness, are_equal if sums.bits < SINGLE.bits else are_equal & (unevenness < 0.2)


def may_be_too_long(sums: Format, terms: Terms) -> bool:
    return sums.bits == SINGLE.bits and terms.length > SHORT


def careful_spread(size: Tensor, terms: Terms) -> Tensor:
    """The largest root-mean-square error of a careful fp32 sum, whose total has this size."""
    unevenness, are_equal = _evenness(SINGLE, size, terms)
    lost = _LOST * (size if terms.midway is None else torch.maximum(size, terms.midway.abs()))
    chance = terms.norm * (unevenness.clamp(min=0) * _LOST).sqrt_()  # the standard deviation of what is lost
    most = torch.maximum(lost * _MOST - chance, lost * _LEAST)
    if is_on_tensor_cores(SINGLE, terms):
        most += chance * _BY_CHANCE_ON_TENSOR_CORES
    else:
        # It is the small terms that a chain drops. Uniform ones have an unevenness of 0.25, and their squares 0.44.
        most *= ((unevenness - 0.25) / 0.18).clamp_(_IF_SIMILAR, 1).masked_fill_(are_equal, 1)
        most += chance * _BY_CHANCE
    most += terms.magnitude * (2 * SINGLE.roundoff)  # in sorted data, even a pairwise sum has parts of this size
    return most / LARGEST
