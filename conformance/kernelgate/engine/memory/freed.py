"""Find the device memory that was in use at one moment, and has been freed since."""

from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from kernelgate.engine.device.devices import Device


class FreedMemory:
    def __init__(self, device: Device) -> None:
        self.device = device
        # The engine holds the memory of a guarded buffer, so torch does not see the wrapper let go of it.
        self._guarded = [buffer for buffer in device.kept_buffers if buffer.is_alive]
        self._in_use = list(_blocks(device, in_use=True))

    def regions(self) -> list[Tensor]:
        """As bytes. They belong to nobody, and may be used only until something is allocated."""
        regions = [buffer.raw[buffer.start : buffer.end] for buffer in self._guarded if not buffer.is_alive]
        for free in _blocks(self.device, in_use=False):
            shared = (range(max(free.start, used.start), min(free.stop, used.stop)) for used in self._in_use)
            regions += [_bytes_at(addresses, self.device.torch) for addresses in shared if addresses]
        return regions


def _blocks(device: Device, in_use: bool) -> Iterator[range]:
    """The addresses in torch's CUDA cache. A graph's own pool is left out, since nothing else can get that memory."""
    segments: list[dict[str, Any]] = []
    with suppress(RuntimeError):  # the allocator `cudaMallocAsync` keeps no such record
        segments = torch.cuda.memory_snapshot() if device.kind == "cuda" else []
    for segment in segments:
        if segment["device"] == device.torch.index and not any(segment["segment_pool_id"]):
            start = segment["address"]
            for block in segment["blocks"]:
                if (block["state"] == "active_allocated") == in_use:
                    yield range(start, start + block["size"])
                start += block["size"]


def _bytes_at(addresses: range, device: torch.device) -> Tensor:
    interface = {"shape": (len(addresses),), "typestr": "|u1", "data": (addresses.start, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)
