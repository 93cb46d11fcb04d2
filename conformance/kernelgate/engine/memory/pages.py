"""Raw memory for one tensor: guard bytes before it, and an unmapped page as close behind as it can be."""

import ctypes
import enum
import functools
import mmap
import weakref
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.tensors.bits import empty, prefer_huge_pages
from kernelgate.toolchains.cuda_launch import checked

GUARD = 16 << 10  # the least number of guard bytes before a tensor
_FENCE = 32 << 20  # unmapped addresses on each side
GRANULE = 2 << 20  # of CUDA's mappings; also the largest alignment that a spec can ask for
_KEPT = 1 << 30  # bytes of idle CUDA mappings. Making one takes about 1 ms
_SMALL = 64 << 10  # bytes of a mapping on the host that is worth keeping


class Placement(enum.Enum):
    FENCED = enum.auto()
    ROOMY = enum.auto()  # with guard bytes behind too, so that an overrun can be seen instead of faulting
    GUARDED = enum.auto()  # guard bytes on both sides, in ordinary memory: for a process that must not crash
    BARE = enum.auto()  # an allocation of the exact size, for compute-sanitizer to watch


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def is_mapped(device: torch.device, placement: Placement) -> bool:
    """Whether the engine maps such memory itself, page by page."""
    if placement not in (Placement.FENCED, Placement.ROOMY) or device.type not in _MAPPERS or torch.version.hip:
        return False
    return device.type == "cpu" or not _lacks_virtual_memory(device.index or 0)


@functools.cache
def _lacks_virtual_memory(index: int) -> bool:
    """As some virtual GPUs do. Only the driver's plain no counts."""
    from cuda.bindings import driver

    attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
    status, is_supported = driver.cuDeviceGetAttribute(attribute, index)
    return not status and not is_supported


def allocate(size: int, align: int, device: torch.device, placement: Placement) -> tuple[Tensor, int]:
    """Some bytes, and the index among them of `size` bytes that start at a multiple of `align`.

    Tensors of one size get addresses that agree in their low 12 bits, so a kernel that chooses its
    path by alignment chooses alike for all of them.
    """
    if placement is Placement.BARE:
        given = 256 if device.type == "cuda" else 64  # the alignment of torch's allocator
        raw = empty([size + (align if align > given else 0)], torch.uint8, device)
        return raw, -raw.data_ptr() % align
    make = _MAPPERS[device.type] if is_mapped(device, placement) else None
    behind = round_up(size, align)
    if placement is Placement.ROOMY:
        behind += round_up(min(size + 1, 1 << 28), GRANULE)
    elif not make:
        behind += round_up(max(GUARD, min(size, GRANULE)), align)
    raw = (make or _plain)(round_up(GUARD + behind, mmap.PAGESIZE), device)
    return raw, len(raw) - behind


def _plain(size: int, device: torch.device) -> Tensor:
    raw = empty([size + GRANULE], torch.uint8, device)
    start = -(raw.data_ptr() + size) % GRANULE
    return raw.new_empty(0).set_(raw.untyped_storage()[start : start + size])


def _host(size: int, device: torch.device) -> Tensor:
    """The tensor keeps its mapping, so memory that a kernel holds on to stays valid. A small one is then used again."""
    mapping, offset = _idle_on_the_host[size].pop() if _idle_on_the_host.get(size) else _map_on_the_host(size)
    loan = memoryview(mapping)[offset : offset + size]
    if size <= _SMALL:
        weakref.finalize(loan, _idle_on_the_host.setdefault(size, []).append, (mapping, offset))
    return torch.frombuffer(loan, dtype=torch.uint8)


def _map_on_the_host(size: int) -> tuple[mmap.mmap, int]:
    try:
        mapping = mmap.mmap(-1, size + 2 * _FENCE, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot map {size:,} bytes: {error}") from None
    low = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    end = (low + _FENCE + size) // GRANULE * GRANULE
    for start, stop in ((low, end - size), (end, low + len(mapping))):
        if _LIBC.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), 0):
            raise MemoryError("cannot protect a page")
    prefer_huge_pages(end - size, size)
    return mapping, end - size - low


class Spread(NamedTuple):
    """A second place for each of some pieces of memory, in bytes."""

    pieces: int
    stride: int
    before: int  # unmapped addresses

    def span(self, piece: int) -> int:
        return (self.pieces - 1) * self.stride + piece


class _CudaMapping:
    def __init__(self, piece: int, device: torch.device, spread: Spread | None) -> None:
        from cuda.bindings import driver

        count = spread.pieces if spread else 1
        self.driver, self.key, self.size, self.device = driver, (piece, device, spread), piece * count, device
        self._reserved: list[tuple[int, int]] = []
        self._mapped: list[tuple[int, int]] = []
        torch.cuda.synchronize(device)  # makes torch's context current in this thread
        kind = driver.CUmemAllocationProp()
        kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        kind.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        kind.location.id = device.index
        access = driver.CUmemAccessDesc()
        access.location.type, access.location.id = kind.location.type, device.index
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        if self.size > (free := torch.cuda.mem_get_info(device)[0]):
            release(keep=0)
            free = torch.cuda.mem_get_info(device)[0]
        self.address = self._reserve(self.size, _FENCE)
        self.far_address = self._reserve(spread.span(piece), spread.before) if spread else 0
        for index in range(count):
            created = driver.cuMemCreate(piece, kind, 0) if self.size <= free else None
            if not created or created[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                self.close()
                raise MemoryError(f"cannot allocate {self.size / 2**30:.2f} GiB on {device}")
            handle = checked(created)
            far = [self.far_address + index * spread.stride] if spread else []
            for address in (self.address + index * piece, *far):
                checked(driver.cuMemMap(address, piece, 0, handle, 0))
                self._mapped.append((address, piece))
                checked(driver.cuMemSetAccess(address, piece, [access], 1))
            checked(driver.cuMemRelease(handle))  # the mappings hold the memory from here on

    def _reserve(self, size: int, before: int) -> int:
        start = int(checked(self.driver.cuMemAddressReserve(before + size + _FENCE, GRANULE, 0, 0)))
        self._reserved.append((start, before + size + _FENCE))
        return start + before

    def close(self) -> None:
        torch.cuda.synchronize(self.device)
        for address, size in self._mapped:
            checked(self.driver.cuMemUnmap(address, size))
        for address, size in self._reserved:
            checked(self.driver.cuMemAddressFree(address, size))


class _Loan:
    """Lends a mapping to tensors. When their storages are freed, the mapping can be used again."""

    def __init__(self, mapping: _CudaMapping) -> None:
        self.mapping = mapping
        weakref.finalize(self, _idle.append, mapping)

    def bytes_at(self, address: int, size: int) -> Tensor:
        interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        return torch.as_tensor(
            SimpleNamespace(__cuda_array_interface__=interface, loan=self), device=self.mapping.device
        )


def _borrow(piece: int, device: torch.device, spread: Spread | None = None) -> _Loan:
    if mapping := next((idle for idle in _idle if idle.key == (piece, device, spread)), None):
        _idle.remove(mapping)
    return _Loan(mapping or _CudaMapping(piece, device, spread))


def _cuda(size: int, device: torch.device) -> Tensor:
    size = round_up(size, max(GRANULE, 1 << min(size.bit_length() - 2, 26)))  # few sizes, so that they recur
    loan = _borrow(size, device)
    return loan.bytes_at(loan.mapping.address, size)


def on_cuda(piece: int, device: torch.device, spread: Spread) -> tuple[Tensor, Tensor]:
    """Some pieces side by side, and the same ones spread out."""
    loan = _borrow(piece, device, spread)
    mapping = loan.mapping
    return loan.bytes_at(mapping.address, mapping.size), loan.bytes_at(mapping.far_address, spread.span(piece))


def release(keep: int = _KEPT) -> None:
    """Give idle device memory back, beyond `keep` bytes of ours and as many of torch's."""
    for mapping in [idle for idle in _idle if idle.far_address]:  # these seldom recur, and reserve many addresses
        _idle.remove(mapping)
        mapping.close()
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
_idle_on_the_host: dict[int, list[tuple[mmap.mmap, int]]] = {}
