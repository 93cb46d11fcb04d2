"""Share a device among workers: small cases run side by side, and a large one has it alone."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def _lock(name: str, kind: int) -> Iterator[None]:
    """The system frees it if the process dies. Where no lock file can be had, workers do not take turns."""
    path = Path(tempfile.gettempdir(), f"kernelgate-{name}.lock")
    with ExitStack() as stack:
        with suppress(OSError):  # it may be another user's, which can be opened but not created again
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | (0 if path.exists() else os.O_CREAT), 0o444)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, kind)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a kernel's forked child may keep it open
        yield


@contextmanager
def turn(device: str, alone: bool) -> Iterator[None]:
    with ExitStack() as stack:
        with _lock(f"{device}-queue", fcntl.LOCK_EX):  # so that a stream of small cases cannot starve a large one
            stack.enter_context(_lock(device, fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
        yield
