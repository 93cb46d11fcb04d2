"""Compile Triton's builds before they are launched.

This only fills Triton's cache on disk, and drops every error. A launch then finds its build there, or else compiles it
as it always would.
"""

import fcntl
import functools
import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from kernelgate.engine.journal import Journal
from kernelgate.engine.tuning.patches import knobs
from kernelgate.model.errors import counted
from kernelgate.model.verdict import COMPILING

_BYTES_FOR_EACH = 1 << 30  # of the host's memory, for one compiler
_PATIENCE, _TICK = 60.0, 0.02  # seconds, of waiting for a build that another process has begun
_BATCH = 8  # builds for one fork
_NICENESS = 5


class Build(NamedTuple):
    folder: Path  # in Triton's cache
    compile: Callable[[], object]


# Of a scout, which has one job for as long as it lives.
_found: set[Path] = set()
_waiting: list[Build] = []
_children: list[int] = []


class _Collector:
    """Stands in for `triton.AsyncCompileMode`, to which a kernel hands each build that this process lacks."""

    def __init__(self) -> None:
        self.builds: list[Build] = []

    def submit(self, key: str, compile: Callable[[], object], *_: object) -> None:
        cache = sys.modules["triton.runtime.cache"].get_cache_manager(hashlib.sha256(key.encode()).hexdigest())
        if not _is_compiled(folder := Path(cache.cache_dir)):
            self.builds.append(Build(folder, compile))


def _is_compiled(folder: Path) -> bool:
    return any(folder.glob("__grp__*"))  # the last file that Triton writes


def missing_builds(run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Build]:
    """What this launch would have to compile. Nothing is launched."""
    collector = _Collector()
    with suppress(Exception):
        mode = sys.modules["triton.runtime._async_compile"].active_mode
        token = mode.set(collector)
        try:
            run(*args, **kwargs | {"warmup": True})
        finally:
            mode.reset(token)
    return [] if getattr(knobs("compilation"), "always_compile", False) else collector.builds


def compile_together(kernel: Any, args: tuple[Any, ...], launches: Iterable[dict[str, Any]], journal: Journal) -> None:
    """The builds of one kernel's configs, in threads. Triton's compiler lets go of the GIL for most of its work."""
    inner = kernel
    while type(inner).__name__ == "Heuristics":
        inner = inner.fn
    if type(inner).__name__ != "JITFunction" or inner.pre_run_hooks:  # any other code might notice these calls
        return
    builds = [build for kwargs in launches for build in missing_builds(kernel.run, args, kwargs)]
    if not builds:
        return
    journal.update(builds=journal.verdict.builds + len(builds))
    driver = sys.modules["triton.runtime.driver"].driver.active
    threads = max(_room() // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")), 2)
    with journal.aside(f"{COMPILING} {counted(len(builds), 'config')} of {inner.__name__}"), suppress(Exception):
        select = functools.partial(driver.set_current_device, driver.get_current_device())
        with ThreadPoolExecutor(threads, initializer=select) as pool:
            for patience in (0, _PATIENCE):  # first those that no other process is working on
                list(pool.map(functools.partial(_compile, deadline=time.monotonic() + patience), builds))


def compile_in_the_background(builds: Sequence[Build], is_last: bool) -> int:
    """For a scout. Gives how many of them are new. After the last, it waits until all are compiled."""
    new = {build.folder: build for build in builds if build.folder not in _found}
    _found.update(new)
    _waiting.extend(new.values())
    while len(_waiting) >= (1 if is_last else _BATCH):
        _wait_for_children(leaving=_room() - 1)
        _children.append(_fork_to_compile(_waiting[:_BATCH]))
        del _waiting[:_BATCH]
    if is_last:
        _wait_for_children(leaving=0)
    return len(new)


def _fork_to_compile(builds: Sequence[Build]) -> int:
    driver = sys.modules["triton.runtime.driver"].driver.active
    target = driver.get_current_target()
    if pid := os.fork():
        return pid
    try:
        os.nice(_NICENESS)
        driver.get_current_target = lambda: target  # a fork cannot ask the device
        for build in builds:
            _compile(build, deadline=0)
    finally:
        os._exit(0)


def _wait_for_children(leaving: int) -> None:
    while True:
        _children[:] = [pid for pid in _children if not os.waitpid(pid, os.WNOHANG)[0]]
        if len(_children) <= leaving:
            return
        time.sleep(_TICK)


def _room() -> int:
    """How many compilers can run at once."""
    return max(min(len(os.sched_getaffinity(0)), int(psutil.virtual_memory().available) // _BYTES_FOR_EACH), 1)


def _compile(build: Build, deadline: float) -> None:
    """Unless another process is still at it by the deadline. A lock on its folder tells."""
    with suppress(Exception):
        descriptor = os.open(build.folder, os.O_RDONLY)
        try:
            while not _is_ours(descriptor):
                if time.monotonic() >= deadline:
                    return
                time.sleep(_TICK)
            if not _is_compiled(build.folder):
                build.compile()
        finally:
            os.close(descriptor)


def _is_ours(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
