"""Typical faults, as changes to the oracle's answer or to a step of its computation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from kernelgate.spec.plans import Tolerance
from kernelgate.tensors.bits import bits
from kernelgate.tensors.rounding import PACKED, integer_range, is_integer, neighbour, round_once, widen
from kernelgate.tolerance.auto.arithmetic import Trace
from kernelgate.tolerance.auto.chains import Terms
from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.operators import Kind
from kernelgate.tolerance.auto.precision import SINGLE, Format, Precision, format_of

# Fraction bits of the format that a kernel might use by mistake: fp32, TF32, bf16, E4M3, E5M2.
_NARROWER = {torch.float64: 23, torch.float32: 10, torch.float16: 7, torch.bfloat16: 3}
_BLOCK = 32  # terms that a kernel adds at once, before it rounds its accumulator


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


class Faulty(Noise):
    """Makes no error but its fault."""

    def __init__(self, dtype: torch.dtype) -> None:
        precision = Precision.declared({}, dtype)
        super().__init__(precision, "", gain=0)
        self.rounding = Noise(precision, "fault")
        self.narrow = format_of(dtype if dtype == torch.bfloat16 else 11)


class _FaultySums(Faulty):
    def running_sum(self, totals: Tensor, terms: Terms, accumulate: Callable[[Tensor], Tensor]) -> Tensor:
        return self.sum(totals, terms)


class _NarrowSums(_FaultySums):
    def sum(self, total: Tensor, terms: Terms) -> Tensor:
        partial = torch.hypot(terms.norm, total.abs()) * 0.5**0.5
        one_rounding = (self.rounding.cast(partial, self.narrow) - partial).nan_to_num(0)
        return torch.add(total, one_rounding * (terms.additions / _BLOCK) ** 0.5)


class _Tf32(Faulty):
    def operand(self, values: Tensor, target: Format) -> Tensor:
        return self.rounding.operand(values, format_of("tf32")) if target == SINGLE else values


class _DroppedTerm(_FaultySums):
    def sum(self, total: Tensor, terms: Terms) -> Tensor:
        return total - terms.last() if terms.last else total


@dataclass(frozen=True, eq=False)
class InnerFault:
    """One inside the computation. The oracle is followed as for `auto`, with one kind of step done wrong."""

    name: str
    noise: type[Faulty]
    applies: Callable[[Trace], bool]  # to an oracle that does this
    may_be_declared: bool  # a key under `auto` can permit it
    suits: Callable[[torch.dtype], bool] = lambda _: True


def _has_sums(trace: Trace) -> bool:
    return bool(trace.kinds & {Kind.SUM, Kind.PRODUCT})


INNER_FAULTS = (
    InnerFault("sums in 16 bits", _NarrowSums, _has_sums, may_be_declared=True),
    InnerFault("TF32 for fp32", _Tf32, lambda trace: SINGLE in trace.operands, may_be_declared=True),
    InnerFault("a dropped last term", _DroppedTerm, _has_sums, may_be_declared=False),
)
