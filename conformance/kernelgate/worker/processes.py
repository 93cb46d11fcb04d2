"""Find processes, and tie their lives to another's."""

import contextlib
import ctypes
import fcntl
import os
import re
import signal
import sys
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def descendants() -> dict[int, str]:
    """The id and name of every process below this one. Empty where there is no /proc."""
    children: dict[int, dict[int, str]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):  # it ended meanwhile
            head, _, tail = stat.read_text(errors="replace").rpartition(")")
            children.setdefault(int(tail.split()[1]), {})[int(stat.parent.name)] = head.partition("(")[2]
    found: dict[int, str] = {}
    parents = [os.getpid()]
    for parent in parents:
        found |= (below := children.pop(parent, {}))
        parents += below
    return found


def die_with_writer(pipe: int, armed: bool = True) -> None:
    """Have the system kill this process group when the pipe's other end closes, whatever it is doing."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC if armed else 0)


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def adopt_orphans() -> None:
    """Keep a process among the descendants even if it starts a session and its parent dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def kill_descendants() -> None:
    while alive := descendants():
        for pid in alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.wait()


def kills_for_memory() -> list[str]:
    """Changes when the system kills a process for want of memory."""
    try:
        return re.findall(r"oom_kill \d+", Path("/proc/vmstat").read_text())
    except OSError:
        return []
