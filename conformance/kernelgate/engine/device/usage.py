"""How much device memory this process has taken."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernelgate.engine.device.addresses import allocated_in
from kernelgate.engine.device.devices import Device
from kernelgate.toolchains.cuda_launch import checked


class Usage(NamedTuple):
    own_bytes: int  # through torch and through CUDA's default pool. Other processes do not affect it
    driver_allocations: int  # how many this process has ever asked an NVIDIA driver for, as by cudaMalloc


def usage(device: Device) -> Usage:
    if device.kind != "cuda":
        return Usage(device.module.memory_allocated(), 0)
    torch.empty(1, device=device.torch)  # only now does torch free what was last used on another stream
    stats = torch.cuda.memory_stats_as_nested_dict(device.torch.index)  # memory_allocated() is slow, and rounds
    in_torch = stats["requested_bytes"]["all"]["current"]
    if not device.is_nvidia:
        return Usage(in_torch, 0)
    return Usage(in_torch + _driver(device).pooled_bytes(), _driver(device).allocations())


def bytes_outside_torch(device: Device) -> int:
    """That this process holds from an NVIDIA driver, as by cudaMalloc.

    Counting them takes tens of thousands of queries, and overlooks a page whose first bytes are free.
    """
    if not device.is_nvidia:
        return 0
    return _driver(device).allocated_bytes() - torch.cuda.memory_reserved(device.torch.index)


def free_bytes(device: Device) -> int | None:
    """Of the whole device, so other processes move it."""
    return device.module.mem_get_info()[0] if hasattr(device.module, "mem_get_info") else None


class _Driver:
    def __init__(self, index: int) -> None:
        from cuda.bindings import driver

        self.driver, self.probes = driver, 0
        status, pool = driver.cuDeviceGetDefaultMemPool(checked(driver.cuDeviceGet(index)))
        self.pool: Any = None if status else pool
        checked(driver.cuMemAlloc(1))  # keeps a page mapped, from which each probe is then quick to take

    def pooled_bytes(self) -> int:
        used = self.driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        return 0 if self.pool is None else int(checked(self.driver.cuMemPoolGetAttribute(self.pool, used)))

    def allocated_bytes(self) -> int:
        """The driver gives no total for one process. But it reserves host addresses for each, and can be asked."""
        total = 0
        for span, permissions, *_ in map(str.split, Path("/proc/self/maps").read_text(errors="replace").splitlines()):
            low, high = (int(end, 16) for end in span.split("-"))
            if permissions.startswith("---"):
                total += allocated_in(range(low, high), self._allocation_at)
        return total

    def _allocation_at(self, address: int) -> range | None:
        status, base, size = self.driver.cuMemGetAddressRange(address)
        return None if status else range(int(base), int(base) + size)

    def allocations(self) -> int:
        """The driver numbers a process's allocations in order, so a new one tells how many came before."""
        driver, self.probes = self.driver, self.probes + 1
        probe = checked(driver.cuMemAlloc(1))
        number = checked(driver.cuPointerGetAttribute(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID, probe))
        checked(driver.cuMemFree(probe))
        return int(number) - self.probes


@functools.cache
def _driver(device: Device) -> _Driver:
    return _Driver(device.torch.index)
