"""Raw memory for one tensor: guard bytes before it, and an unmapped page as close behind as it can be."""

import ctypes
import enum
import mmap
import weakref
from typing import Any

import torch
from torch import Tensor

from kernelgate.toolchains.cuda_launch import checked

GUARD = 16 << 10  # the least number of guard bytes before a tensor
_FENCE = 32 << 20  # unmapped addresses on each side
_GRANULE = 2 << 20  # of CUDA's mappings; also the largest alignment that a spec can ask for
_KEPT = 1 << 30  # bytes of idle CUDA mappings. Making one takes about 1 ms


class Placement(enum.Enum):
    FENCED = enum.auto()
    ROOMY = enum.auto()  # with guard bytes behind too, so that an overrun can be seen instead of faulting
    GUARDED = enum.auto()  # guard bytes on both sides, in ordinary memory: for a process that must not crash
    BARE = enum.auto()  # an allocation of the exact size, for compute-sanitizer to watch


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def allocate(size: int, align: int, device: torch.device, placement: Placement) -> tuple[Tensor, int]:
    """Some bytes, and the index among them of `size` bytes that start at a multiple of `align`.

    Tensors of one size get addresses that agree in their low 12 bits, so a kernel that chooses its
    path by alignment chooses alike for all of them.
    """
    if placement is Placement.BARE:
        given = 256 if device.type == "cuda" else 64  # the alignment of torch's allocator
        raw = torch.empty(size + (align if align > given else 0), dtype=torch.uint8, device=device)
        return raw, -raw.data_ptr() % align
    make = None if placement is Placement.GUARDED or torch.version.hip else _MAPPERS.get(device.type)
    behind = _round_up(size, align)
    if placement is Placement.ROOMY:
        behind += _round_up(min(size + 1, 1 << 28), _GRANULE)
    elif not make:
        behind += _round_up(max(GUARD, min(size, _GRANULE)), align)
    raw = (make or _plain)(_round_up(GUARD + behind, mmap.PAGESIZE), device)
    return raw, len(raw) - behind


def _plain(size: int, device: torch.device) -> Tensor:
    raw = torch.empty(size + _GRANULE, dtype=torch.uint8, device=device)
    start = -(raw.data_ptr() + size) % _GRANULE
    return raw.new_empty(0).set_(raw.untyped_storage()[start : start + size])


def _host(size: int, device: torch.device) -> Tensor:
    try:
        mapping = mmap.mmap(-1, size + 2 * _FENCE, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot map {size:,} bytes: {error}") from None
    low = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    end = (low + _FENCE + size) // _GRANULE * _GRANULE
    for start, stop in ((low, end - size), (end, low + len(mapping))):
        if _LIBC.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), 0):
            raise MemoryError("cannot protect a page")
    # The tensor keeps the mapping alive, so memory that a kernel holds on to stays valid.
    return torch.frombuffer(mapping, dtype=torch.uint8, count=size, offset=end - size - low)


class _CudaMapping:
    def __init__(self, size: int, device: torch.device) -> None:
        from cuda.bindings import driver

        self.driver, self.size, self.device = driver, size, device
        torch.cuda.synchronize(device)  # makes torch's context current in this thread
        kind = driver.CUmemAllocationProp()
        kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        kind.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        kind.location.id = device.index
        if size > torch.cuda.mem_get_info(device)[0]:
            release(keep=0)
        fits = size <= torch.cuda.mem_get_info(device)[0]
        if not fits or (created := driver.cuMemCreate(size, kind, 0))[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(f"cannot allocate {size / 2**30:.2f} GiB on {device}")
        handle = checked(created)
        self.reserved = checked(driver.cuMemAddressReserve(size + 2 * _FENCE, _GRANULE, 0, 0))
        self.address = int(self.reserved) + _FENCE
        checked(driver.cuMemMap(self.address, size, 0, handle, 0))
        checked(driver.cuMemRelease(handle))  # the mapping holds the memory from here on
        access = driver.CUmemAccessDesc()
        access.location.type, access.location.id = kind.location.type, device.index
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        checked(driver.cuMemSetAccess(self.address, size, [access], 1))

    def close(self) -> None:
        torch.cuda.synchronize(self.device)
        checked(self.driver.cuMemUnmap(self.address, self.size))
        checked(self.driver.cuMemAddressFree(self.reserved, self.size + 2 * _FENCE))


class _Loan:
    """Lends a mapping to a tensor's storage. When the storage is freed, the mapping can be used again."""

    def __init__(self, mapping: _CudaMapping) -> None:
        self.__cuda_array_interface__: dict[str, Any] = {
            "shape": (mapping.size,),
            "typestr": "|u1",
            "data": (mapping.address, False),
            "version": 2,
        }
        weakref.finalize(self, _idle.append, mapping)


def _cuda(size: int, device: torch.device) -> Tensor:
    size = _round_up(size, max(_GRANULE, 1 << min(size.bit_length() - 2, 26)))  # few sizes, so that they recur
    if mapping := next((idle for idle in _idle if (idle.size, idle.device) == (size, device)), None):
        _idle.remove(mapping)
    return torch.as_tensor(_Loan(mapping or _CudaMapping(size, device)), device=device)


def release(keep: int = _KEPT) -> None:
    """Give idle device memory back, beyond `keep` bytes of ours and as many of torch's."""
    while sum(mapping.size for mapping in _idle) > keep:
        _idle.remove(largest := max(_idle, key=lambda mapping: mapping.size))
        largest.close()
    if torch.cuda.is_initialized():
        stats = torch.cuda.memory_stats_as_nested_dict(torch.cuda.current_device())  # memory_reserved() is slow
        if stats["reserved_bytes"]["all"]["current"] > keep:
            torch.cuda.empty_cache()


_LIBC = ctypes.CDLL(None)
_MAPPERS = {"cpu": _host, "cuda": _cuda}
_idle: list[_CudaMapping] = []
