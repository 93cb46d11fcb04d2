"""Typical faults, as changes to the oracle's answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from kernelgate.spec.plans import Tolerance
from kernelgate.tensors.bits import bits
from kernelgate.tensors.rounding import PACKED, integer_range, is_integer, neighbour, round_once, widen

# Fraction bits of the format that a kernel might use by mistake: fp32, TF32, bf16, E4M3, E5M2.
_NARROWER = {torch.float64: 23, torch.float32: 10, torch.float16: 7, torch.bfloat16: 3}


@dataclass(frozen=True)
class Answer:
    """One output, with at least one dimension. Complex values are pairs of real ones."""

    right: Tensor
    unrounded: Tensor  # as the oracle gave it
    judged: int  # the flat index of an element that is not ignored
    before: Tensor | None  # what a tensor that is written in place held


@dataclass(frozen=True, eq=False)
class Fault:
    name: str
    apply: Callable[[Answer], Tensor]
    suits: Callable[[torch.dtype], bool] = lambda _: True
    remedy: Tolerance | None = None  # a mild rule that tends to stop it, where a limit on each element may not


def _zeros(answer: Answer) -> Tensor:
    return torch.zeros_like(answer.right)


def _scaled(factor: float, answer: Answer) -> Tensor:
    return round_once(widen(answer.right) * factor, answer.right.dtype)


def _truncated(answer: Answer) -> Tensor:
    right, values = answer.right, widen(answer.right)
    whole = is_integer(right.dtype) and torch.equal(widen(answer.unrounded).round(), widen(answer.unrounded))
    if whole or answer.unrounded.dtype == right.dtype:  # rounded already, so suppose that half went away from zero
        rounded_up = torch.rand(right.shape, generator=torch.Generator().manual_seed(0)) < 0.5
    else:
        rounded_up = values.abs() > widen(answer.unrounded).abs()
    inward = neighbour(right, torch.zeros_like(values))
    return round_once(torch.where(rounded_up & values.isfinite() & (values != 0), inward, values), right.dtype)


def _narrowed(answer: Answer) -> Tensor:
    dtype, values = answer.right.dtype, widen(answer.right)
    steps = 2.0 ** (1 + (7 if is_integer(dtype) else _NARROWER.get(dtype, 2)))
    fraction, exponent = values.frexp()
    coarse = torch.ldexp((fraction * steps).round() / steps, exponent)
    limit = integer_range(dtype)[1] if is_integer(dtype) else torch.finfo(dtype).max
    return round_once(torch.where(coarse.abs() <= limit, coarse, values), dtype)  # overflow would be another fault


def _tail_dropped(answer: Answer) -> Tensor:
    wrong, size = answer.right.clone(), answer.right.shape[-1]
    tail = slice(size - min(size % 8 or 8, -(-size // 2)), size)
    bits(wrong[..., tail]).copy_(bits((_zeros(answer) if answer.before is None else answer.before)[..., tail]))
    return wrong


def _nibbles_swapped(answer: Answer) -> Tensor:
    packed = answer.right.view(torch.uint8)
    return (packed << 4 | packed >> 4).view(answer.right.dtype)


def _neighbours_swapped(answer: Answer) -> Tensor:
    size = answer.right.shape[-1]
    order = (torch.arange(size) ^ 1).clamp(max=size - 1)
    return bits(answer.right)[..., order, 0].view(answer.right.dtype)


def _with_one(answer: Answer, value: float) -> Tensor:
    wrong = answer.right.clone(memory_format=torch.contiguous_format)
    bits(wrong.view(-1))[answer.judged] = bits(round_once(torch.tensor(value, dtype=torch.float64), wrong.dtype))
    return wrong


def _one_wild(answer: Answer) -> Tensor:
    """Twice the largest size in the output, with the other sign: no use to anyone, yet lost in a long sum."""
    dtype, values = answer.right.dtype, widen(answer.right).reshape(-1)
    low, high = integer_range(dtype) if is_integer(dtype) else (torch.finfo(dtype).min, torch.finfo(dtype).max)
    size, own = 2 * float(values.nan_to_num(0, 0, 0).abs().max()) or 1, float(values[answer.judged])
    return _with_one(answer, max(max(-size, low), min(size, high), key=lambda end: abs(end - own)))


def _numeric(dtype: torch.dtype) -> bool:
    return dtype not in (torch.bool, PACKED)


ZEROS = Fault("all zeros", _zeros, remedy={"relative_l2": 0.01})
NEIGHBOURS = Fault("swapped neighbours", _neighbours_swapped)
FAULTS = (
    ZEROS,
    Fault("a wrong scale (times 2)", partial(_scaled, 2), _numeric, {"relative_l2": 0.01}),
    Fault("a wrong scale (times 1.0625)", partial(_scaled, 1.0625), _numeric, {"relative_l2": 0.01}),
    # Arithmetic in 32 bits differs in its last bit by right, so only a cast to fewer can truncate.
    Fault("truncation", _truncated, lambda dtype: _numeric(dtype) and dtype.itemsize < 4, {"exact_fraction": 0.9}),
    Fault("lower precision", _narrowed, lambda dtype: dtype.itemsize > 1 or not is_integer(dtype)),
    Fault("a dropped tail", _tail_dropped),
    Fault("swapped nibbles", _nibbles_swapped, lambda dtype: dtype in (torch.uint8, torch.int8, PACKED)),
    NEIGHBOURS,
    Fault("one NaN", partial(_with_one, value=math.nan), lambda dtype: not is_integer(dtype)),
    Fault("one wild element", _one_wild),
)
