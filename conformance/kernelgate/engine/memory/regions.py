"""A table of regions of memory, each with what it should hold. One step writes them all, and one compares them all.

That only saves time and copies. On a device with no back end, plain torch does the same work slot by slot. So does
every description of a difference, and messages are the same on every device.
"""

import ctypes
from collections.abc import Sequence
from typing import Protocol

import torch

from kernelgate.engine.device import fused

# An address, a size in bytes, and the address of the bytes that belong there. If that is 0, the last is every byte.
Region = tuple[int, int, int, int]

_compare = ctypes.CDLL(None).memcmp
_compare.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


class Backend(Protocol):
    def write(self, regions: Sequence[Region]) -> None:
        """Queues the writes on the current stream. They happen in no order, so no two may overlap."""

    def holds(self, regions: Sequence[Region]) -> bool:
        """Whether every region is as it should be, once the current stream's work has ended."""


class Host:
    """For the CPU, by the C library."""

    def write(self, regions: Sequence[Region]) -> None:
        for address, size, source, byte in regions:
            if source:
                ctypes.memmove(address, source, size)
            else:
                ctypes.memset(address, byte, size)

    def holds(self, regions: Sequence[Region]) -> bool:
        for address, size, source, byte in regions:
            if source and _compare(address, source, size):
                return False
            # All are that byte if the first is, and each equals the next.
            if (
                size
                and not source
                and (ctypes.string_at(address, 1)[0] != byte or _compare(address, address + 1, size - 1))
            ):
                return False
        return True


def backend_on(device: torch.device) -> Backend | None:
    return Host() if device.type == "cpu" else fused.fused_on(device)
