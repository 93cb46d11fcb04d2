"""Number formats, and the precision that a kernel declares."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from kernelgate.spec.vocabulary import CHAIN, OF_AN_INPUT
from kernelgate.tensors.bits import name_of

MOST_BITS = 50  # float64 can imitate a rounding to this many bits, but not to its own 53
_LOST_BY_FUNCTIONS = 2  # bits


@dataclass(frozen=True)
class Format:
    name: str
    bits: int  # of the significand, with the leading one
    tiny: float  # the least normal number
    largest: float
    truncates: bool = False  # values may be cut to this format, rather than rounded

    @property
    def roundoff(self) -> float:
        """The largest relative error of rounding to nearest."""
        return 2.0**-self.bits

    def holds(self, other: "Format") -> bool:
        """Whether converting from the other format loses nothing."""
        return self.bits >= other.bits and self.largest >= other.largest


@functools.cache
def format_of(what: torch.dtype | str | int) -> Format:
    """From a dtype or its name, `tf32`, or a number of significand bits."""
    if what == "tf32":
        return replace(format_of(torch.float32), name="tf32", bits=11, truncates=True)
    if isinstance(what, int):
        like = format_of(torch.float32 if what <= 24 else torch.float64)
        return replace(like, name=str(what), bits=min(what, MOST_BITS))
    dtype = getattr(torch, what) if isinstance(what, str) else what
    limits = torch.finfo(dtype)
    return Format(name_of(dtype), min(1 - round(math.log2(limits.eps)), MOST_BITS), limits.tiny, limits.max)


SINGLE, DOUBLE = format_of(torch.float32), format_of(torch.float64)


def coarser(a: Format, b: Format) -> Format:
    return a if a.bits <= b.bits else b


@dataclass(frozen=True)
class Precision:
    """What a kernel may round each kind of value to."""

    steps: Format
    operands: Format | None  # None: the dtype of the inputs that the operands come from
    sums: Format
    functions: Format
    working: Format  # what it keeps scalars in
    chains: bool = False  # whether it may add any number of terms one by one
    inputs: tuple[tuple[str, str | int], ...] = ()  # those that it quantizes before it begins, each with its format

    @classmethod
    def declared(cls, keys: Mapping[str, str | int], output: torch.dtype) -> "Precision":
        """`keys` are those under `auto`."""
        working = DOUBLE if output in (torch.float64, torch.complex128) else SINGLE
        few_steps = format_of(working.bits - _LOST_BY_FUNCTIONS)
        defaults = cls(steps=working, operands=None, sums=working, functions=few_steps, working=working)
        inputs = {key: value for key, value in sorted(keys.items()) if key.startswith(OF_AN_INPUT)}
        formats = {key: format_of(value) for key, value in keys.items() if value != CHAIN and key not in inputs}
        named = tuple((key.removeprefix(OF_AN_INPUT), value) for key, value in inputs.items())
        return replace(defaults, chains=keys.get("sums") == CHAIN, inputs=named, **formats)
