"""Find and describe writes to memory that a kernel should have left alone."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.execution.poison import word
from kernelgate.numerics.bits import pieces


class Damage(NamedTuple):
    check: str
    tensor: str
    message: str


def as_words(raw: Tensor) -> Tensor:
    """Bytes in the widest unit that they allow, which is the quickest to compare."""
    return raw if len(raw) % 8 or raw.data_ptr() % 8 else raw.view(torch.int64)


def holds(words: Tensor, before: Tensor | int) -> bool:
    """Whether memory is as it was: like a copy, or all one poison."""
    return torch.equal(words, before) if isinstance(before, Tensor) else not (words != word(before, words.dtype)).any()


def stray_writes(name: str, raw: Tensor, before: Tensor | int, start: int, end: int, size: int) -> Iterator[Damage]:
    """Describe changed bytes around a tensor that spans `start` to `end`, in elements of `size` bytes."""
    regions = [
        (0, start, start, "before its start, at offset"),
        (start, end, start, "in the gaps between its strides, at offset"),
        (end, len(raw), end - size, "past its end, at its last element +"),
    ]
    for low, high, origin, where in regions:
        count, first, last = 0, None, 0
        for [part] in pieces([high - low]):
            at = slice(low + part.start, low + part.stop)
            changed = (raw[at] != (before[at] if isinstance(before, Tensor) else before)).nonzero()[:, 0]
            if len(elements := ((changed + at.start - origin) // size).unique()):
                count, first, last = count + len(elements), elements[0] if first is None else first, int(elements[-1])
        if count:
            span = f"{last}" if count == 1 else f"{first} to {last}"
            yield Damage("bounds", name, f"{name}: {count:,} element{'s' * (count > 1)} written {where} {span}")
