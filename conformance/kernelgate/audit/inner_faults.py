"""Faults inside the computation. The oracle is followed as for `auto`, with one kind of step done wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate.tolerance.auto.arithmetic import Trace
from kernelgate.tolerance.auto.chains import Terms
from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.operators import Kind
from kernelgate.tolerance.auto.precision import SINGLE, Format, Precision, format_of

_BLOCK = 32  # terms that a kernel adds at once, before it rounds its accumulator


class Faulty(Noise):
    """Makes no error but its fault."""

    def __init__(self, dtype: torch.dtype) -> None:
        precision = Precision.declared({}, dtype)
        super().__init__(precision, "", gain=0)
        self.rounding = Noise(precision, "fault")
        self.narrow = format_of(dtype if dtype == torch.bfloat16 else 11)


class _NarrowSums(Faulty):
    def sum(self, total: Tensor, terms: Terms) -> Tensor:
        partial = torch.hypot(terms.norm, total.abs()) * 0.5**0.5
        one_rounding = (self.rounding.cast(partial, self.narrow) - partial).nan_to_num(0)
        return torch.add(total, one_rounding * (terms.additions / _BLOCK) ** 0.5)

    def running_sum(self, totals: Tensor, terms: Terms, accumulate: Callable[[Tensor], Tensor]) -> Tensor:
        return self.sum(totals, terms)


class _Tf32(Faulty):
    def operand(self, values: Tensor, target: Format) -> Tensor:
        return self.rounding.operand(values, format_of("tf32")) if target == SINGLE else values


class _DroppedTerm(Faulty):
    def sum(self, total: Tensor, terms: Terms) -> Tensor:
        return total - terms.last() if terms.last else total

    def running_sum(self, totals: Tensor, terms: Terms, accumulate: Callable[[Tensor], Tensor]) -> Tensor:
        return self.sum(totals, terms)


@dataclass(frozen=True, eq=False)
class InnerFault:
    name: str
    noise: type[Faulty]
    applies: Callable[[Trace], bool]  # to an oracle that does this
    may_be_declared: bool  # a key under `auto` can permit it

    def suits(self, dtype: torch.dtype) -> bool:
        return True


def _has_sums(trace: Trace) -> bool:
    return bool(trace.kinds & {Kind.SUM, Kind.PRODUCT})


INNER_FAULTS = (
    InnerFault("sums in 16 bits", _NarrowSums, _has_sums, may_be_declared=True),
    InnerFault("TF32 for fp32", _Tf32, lambda trace: SINGLE in trace.operands, may_be_declared=True),
    InnerFault("a dropped last term", _DroppedTerm, _has_sums, may_be_declared=False),
)
