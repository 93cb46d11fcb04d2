"""Set a word of memory after a while, whatever Python is doing.

A kernel's wrapper may wait for the device while it holds Python's lock, so a thread of Python's could not do this.
"""

import ctypes
import functools
import os
import time

_SIGEV_THREAD = 2


class _Event(ctypes.Structure):
    """Linux's `struct sigevent`."""

    _fields_ = (
        ("argument", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("how", ctypes.c_int),
        ("function", ctypes.c_void_p),
        ("rest", ctypes.c_char * 40),
    )


class Alarm:
    """A POSIX timer that calls C's `time`, which stores the time, never 0, in the 64 bits at an address."""

    def __init__(self, address: int) -> None:
        """The memory must last as long as the process. Raises OSError if there can be no timer."""
        event = _Event(address, 0, _SIGEV_THREAD, ctypes.cast(_library().time, ctypes.c_void_p))
        self._timer = ctypes.c_void_p()
        if _library().timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def set(self, seconds: float) -> None:
        self._set(max(int(seconds * 1e9), 1))

    def cancel(self) -> None:
        self._set(0)

    def _set(self, nanoseconds: int) -> None:
        once = (ctypes.c_long * 4)(0, 0, *divmod(nanoseconds, 10**9))
        _library().timer_settime(self._timer, 0, once, None)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("librt.so.1", use_errno=True)
