"""Settings of glibc's allocator, from which torch gets the memory of CPU tensors. Elsewhere they do nothing."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

_LIBC = ctypes.CDLL(None)
_mallopt = getattr(_LIBC, "mallopt", lambda *_: None)
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _PERTURB = -1, -3, -6
_MOST_KEPT, _MOST_REUSED = 1 << 30, 256 << 20  # bytes: of free memory, and of one allocation
_CASES = range(4 << 20, 128 << 20)  # bytes of CPU tensors. A larger case may need all the memory that it frees
_USUAL = 32 << 20  # where glibc's own threshold settles in a process that frees large tensors


def fill_allocations(byte: int | None) -> None:
    """This also reaches memory that bypasses torch's dispatcher. None ends it."""
    _mallopt(_PERTURB, 0 if byte is None else 0x100 | byte ^ 0xFF)


@contextmanager
def reusing_large_blocks(case_bytes: int) -> Iterator[None]:
    """glibc maps each large tensor afresh, and touching its pages then takes longer than most operators do.

    The settings cannot be read, so those of a user who has made any are left alone.
    """
    may_help = case_bytes in _CASES and hasattr(_LIBC, "malloc_trim")
    if not may_help or any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        yield
        return
    _mallopt(_MMAP_THRESHOLD, _MOST_REUSED)
    _mallopt(_TRIM_THRESHOLD, _MOST_KEPT)
    try:
        yield
    finally:
        _mallopt(_MMAP_THRESHOLD, _USUAL)
        _mallopt(_TRIM_THRESHOLD, 2 * _USUAL)
        _LIBC.malloc_trim(0)
