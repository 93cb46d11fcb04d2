"""What fills the memory that a result must not depend on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.numerics.bits import bits

NAN = 0xFF  # NaN in nearly every float format, and -1


class Zone(NamedTuple):
    """Some such memory, and the check that fails if a result depends on it."""

    check: str
    description: str


@dataclass(frozen=True)
class Poison:
    """A byte for every zone."""

    byte: int = NAN
    exceptions: Mapping[Zone, int] = field(default_factory=dict)

    def of(self, zone: Zone) -> int:
        return self.exceptions.get(zone, self.byte)


def word(byte: int, dtype: torch.dtype) -> int:
    """The byte, repeated to fill a word of a `bits` view."""
    size = min(dtype.itemsize, 8)
    return int.from_bytes(bytes([byte]) * size, signed=size > 1)


def spoil(tensor: Tensor, byte: int) -> None:
    bits(tensor).fill_(word(byte, tensor.dtype))
