"""What fills the memory that a result must not depend on."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.tensors.bits import bits

NAN = 0xFF  # NaN in nearly every float format, and -1
HIGH, LOW = 0x7B, 0xFB  # finite and huge in every float format: max() and min() swallow a NaN
HARMLESS = 0


class Zone(NamedTuple):
    """Some such memory, and the check that fails if a result depends on it."""

    check: str
    description: str
    shade: int = 0  # makes its poison differ from a neighbour's, so that copying one to the other shows


# Without its shade, an output that is written from unset shared memory would seem never to have been written.
SHARED_MEMORY = Zone(
    "repeat", "what shared memory held before the launch: does it read some that it never wrote?", shade=1
)
# Not memory, but varied in the same way.
THREAD_ORDER = Zone("repeat", "the order in which threads run, or on unset shared memory: is a barrier missing?")


@dataclass(frozen=True)
class Poison:
    """A byte for every zone."""

    byte: int
    exceptions: Mapping[Zone, int] = field(default_factory=dict)
    spared: frozenset[str] = frozenset()  # checks that are skipped, whose zones hold zeros

    def of(self, zone: Zone) -> int:
        byte = HARMLESS if zone.check in self.spared else self.exceptions.get(zone, self.byte)
        return byte - zone.shade % 8 if byte in (HIGH, LOW) else byte


# Leaves outputs and scratch unset. compute-sanitizer's initcheck would count poison in them as written.
NO_POISON = Poison(NAN)


def word(byte: int, dtype: torch.dtype) -> int:
    """The byte, repeated to fill a word of a `bits` view."""
    size = min(dtype.itemsize, 8)
    return int.from_bytes(bytes([byte]) * size, signed=size > 1)


def spoil(tensor: Tensor, byte: int) -> None:
    with torch.inference_mode() if tensor.is_inference() else nullcontext():
        bits(tensor).fill_(word(byte, tensor.dtype))
