"""Find processes, and tie their lives to another's."""

import contextlib
import ctypes
import fcntl
import os
import re
import signal
import sys
from collections.abc import Container
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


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


def kill_children(spared_groups: Container[int] = ()) -> None:
    """In a process that adopts orphans, their own children come next, until none is left."""
    while children := [child for child in psutil.Process().children() if os.getpgid(child.pid) not in spared_groups]:
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
        psutil.wait_procs(children)


def has_descendant(names: Container[str]) -> bool:
    """Whether a program with one of these names is running below this process."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):  # it ended meanwhile
            if process.name() in names:
                return True
    return False


def kills_for_memory() -> list[str]:
    """Changes when the system kills a process for want of memory."""
    try:
        return re.findall(r"oom_kill \d+", Path("/proc/vmstat").read_text())
    except OSError:
        return []
