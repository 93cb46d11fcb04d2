"""Add up the allocations in a span of addresses, given a driver that can only be asked about one address at a time."""

from collections.abc import Callable

from kernelgate.engine.memory.pages import round_up

# In bytes: the units in which an NVIDIA driver gives memory out, takes it from the device, and reserves addresses.
_LEAST, _PAGE, _CHUNK = 512, 2 << 20, 32 << 20
_NEAR = 8 << 30


def allocated_in(span: range, allocation_at: Callable[[int], range | None]) -> int:
    """Bytes. Small allocations share a page from its start, so one whose first bytes are free is taken to be empty.

    A span can be hundreds of GiB wide, as a pool reserves twice the device's memory, and ordinary allocations that
    adjoin it are in the same span. So far from any allocation, and from both ends, only each chunk's start is tried.
    """
    total, latest_end = 0, span.start
    address = round_up(span.start, _PAGE)
    while address < span.stop:
        if allocation := allocation_at(address):
            total, latest_end = total + len(allocation), allocation.stop
            address = round_up(latest_end, _LEAST)
        elif address % _PAGE:
            address += _LEAST
        else:
            is_near = address - latest_end < _NEAR or span.stop - address < _NEAR
            address = round_up(address + 1, _PAGE if is_near else _CHUNK)
    return total
