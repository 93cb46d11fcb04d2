"""The kinds of data of `INPUT.values`. Each is made from normal values, by steps that every device agrees on."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from kernelgate.spec.plans import TensorPlan
from kernelgate.spec.variations import MIXTURES
from kernelgate.tensors.rounding import round_once


def transformed(plan: TensorPlan, normal: Tensor, dtype: torch.dtype, seed: int) -> Tensor:
    """`normal` is float32, and is overwritten. A row is a run along the last axis, or one element of a vector."""
    kind = "vanishing" if plan.values == "tiny" and plan.variant % 2 else str(plan.values)
    if not normal.numel():
        return round_once(normal, dtype)
    rows = normal.view(-1, normal.shape[-1] if normal.dim() > 1 else 1)
    # Inputs of one shape are masked in the same places, as the two halves of a split attention are.
    random = np.random.default_rng([*normal.shape] if kind == "masked" else [seed, 1])
    largest = torch.finfo(dtype).max
    if kind in MIXTURES:
        _mixed(rows, random, largest, plan.mixture)
    else:
        _KINDS[kind](rows, random, largest)
    return round_once(normal, dtype)


def _mixed(rows: Tensor, random: Generator, largest: float, kinds: tuple[str, ...]) -> None:
    """The rows take turns, so that one case tries many kinds at its size. With few rows, the first forms win."""
    forms = [form for kind, some in _FORMS_OF_A_ROW.items() if kind in kinds for form in some or [_KINDS[kind]]]
    places = random.permutation(len(forms) + 1)  # one stays normal
    turn = {int(place): form for place, form in zip(sorted(places, key=lambda p: p >= len(rows)), forms, strict=False)}
    for place, form in turn.items():
        if place < len(rows):
            some = rows[place :: len(places)].clone()
            form(some, random, largest)
            rows[place :: len(places)] = some


def _shifted_down(rows: Tensor, random: Generator, largest: float) -> None:
    """So far that exp underflows for every element, unless the row's own maximum is subtracted."""
    _shifted(rows, random, largest)
    rows.neg_().sub_(16 if largest > 1000 else 0)


def _with(value: float) -> Callable[[Tensor, Generator, float], None]:
    def put_in(rows: Tensor, random: Generator, largest: float) -> None:
        columns = torch.from_numpy(random.integers(rows.shape[1], size=(len(rows), 1))).to(rows.device)
        rows.scatter_(1, columns, value)

    return put_in


def _some(rows: Tensor, random: Generator, count: int, one_in: int) -> Tensor:
    """At least one of `count` indices."""
    return torch.from_numpy(random.integers(count, size=max(count // one_in, 1))).to(rows.device)


def _shifted(rows: Tensor, random: Generator, largest: float) -> None:
    """Past 88, where exp overflows, and so far from 0 that E[x²] - E[x]² cancels."""
    rows.add_(100 if largest > 1000 else 8)


def _large(rows: Tensor, random: Generator, largest: float) -> None:
    """Squares overflow float16, and so do some values of a wider dtype. E4M3 is filled as a quantizer fills it."""
    rows.mul_(2.0 ** min(15, int(math.log2(largest)) - 5) if largest > 1000 else 64)


def _tiny(rows: Tensor, random: Generator, largest: float) -> None:
    """Squares are under a usual epsilon, and some values are subnormal in float16."""
    rows.mul_(2.0**-13 if largest > 1000 else 2.0**-6)


def _vanishing(rows: Tensor, random: Generator, largest: float) -> None:
    """Nothing is left of these in float16. A dtype with no more range than that gets tiny values."""
    _tiny(rows, random, largest)
    if largest > 1e30:
        rows.mul_(2.0**-17)


def _same_sign(rows: Tensor, random: Generator, largest: float) -> None:
    rows.abs_().add_(0.125)


def _clustered(rows: Tensor, random: Generator, largest: float) -> None:
    """Each row lies close to a centre of its own, so some rows are wholly negative. A vector has one centre."""
    count = len(rows) if rows.shape[1] > 1 else 1
    centres = random.uniform(1, 4, (count, 1)) * random.choice([-1, 1], (count, 1))
    rows.mul_(2.0**-4).add_(torch.from_numpy(centres).float().to(rows.device))


def _tied(rows: Tensor, random: Generator, largest: float) -> None:
    """Halves from -1.5 to 1.5, so the greatest of a row occurs many times."""
    rows.mul_(2).round_().clamp_(-3, 3).mul_(0.5).add_(0.0)


def _outliers(rows: Tensor, random: Generator, largest: float) -> None:
    values, places = rows.view(-1), _some(rows, random, rows.numel(), 200)
    values[places] = (values[places].abs() + 1).copysign(values[places]) * (128 if largest > 1000 else 32)


def _zero_rows(rows: Tensor, random: Generator, largest: float) -> None:
    rows[_some(rows, random, len(rows), 4)] = 0


def _masked(rows: Tensor, random: Generator, largest: float) -> None:
    """Some rows are all -inf. Others start so, which an online softmax must survive."""
    rows[_some(rows, random, len(rows), 4)] = -math.inf
    rows[_some(rows, random, len(rows), 4), : rows.shape[1] * 3 // 4] = -math.inf


def _partly_masked(rows: Tensor, random: Generator, largest: float) -> None:
    """As banned tokens are: here and there, and for a long run at the start. A row's last element stays."""
    rows[:, :-1].masked_fill_(torch.from_numpy(random.random(rows.shape[1] - 1) < 0.25).to(rows.device), -math.inf)
    rows[_some(rows, random, len(rows), 2), : rows.shape[1] * 3 // 4] = -math.inf


def _high(rows: Tensor, random: Generator, largest: float) -> None:
    """One power of two, so that a product of two such inputs is exact, and is finite in fp32 even when summed."""
    rows.fill_(2.0 ** min(55, int(math.log2(largest))))


def _low(rows: Tensor, random: Generator, largest: float) -> None:
    """Below any number that a kernel may use in place of -inf. Eight rows in turn differ, so their scores never tie."""
    _high(rows, random, largest)
    rows.div_(-(1 << torch.arange(len(rows), device=rows.device) % 8)[:, None])


def _ascending(rows: Tensor, random: Generator, largest: float) -> None:
    rows.copy_(rows.sort().values)


def _nonfinite(rows: Tensor, random: Generator, largest: float) -> None:
    """Few enough that some rows of a matrix stay finite."""
    count = rows.numel()
    places = random.choice(count, min(count, max(3, math.isqrt(count) // 16)), replace=False)
    special = np.resize(np.array([math.nan, math.inf, -math.inf], np.float32), len(places))
    rows.view(-1)[torch.from_numpy(places).to(rows.device)] = torch.from_numpy(special).to(rows.device)


_KINDS: dict[str, Callable[[Tensor, Generator, float], None]] = {
    "shifted": _shifted,
    "large": _large,
    "tiny": _tiny,
    "same_sign": _same_sign,
    "clustered": _clustered,
    "tied": _tied,
    "outliers": _outliers,
    "zero_rows": _zero_rows,
    "masked": _masked,
    "nonfinite": _nonfinite,
    "partly_masked": _partly_masked,
    "high": _high,
    "low": _low,
    "vanishing": _vanishing,
    "ascending": _ascending,
}
# What each kind does to a row of a mixture, if not just what it does to a whole tensor.
_FORMS_OF_A_ROW: dict[str, list[Callable[[Tensor, Generator, float], object]]] = {
    "shifted": [_shifted, _shifted_down],
    "large": [],
    "tied": [],
    "tiny": [],
    "zero_rows": [lambda rows, *_: rows.zero_()],
    "outliers": [],
    "same_sign": [],
    "clustered": [],
    "nonfinite": [_with(math.nan), _with(math.inf)],
    "masked": [lambda rows, *_: rows[:, : rows.shape[1] * 3 // 4].fill_(-math.inf)],
}
