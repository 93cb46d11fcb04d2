"""The worker: runs the plans that it is sent, and says what it is doing."""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import resource
import site
import sys
import threading
import time
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

import torch

from kernelgate.capture.example_cases import run_example
from kernelgate.engine import keep_overrides_apart, run_case
from kernelgate.model.verdict import Done, Stage, Verdict
from kernelgate.worker.processes import has_descendant
from kernelgate.worker.protocol import ProgressWriter, Request

_SAMPLE = 0.1  # seconds between looks for a compiler
_COMPILER_MODULES = (
    *("kernelgate.toolchains.cache", "kernelgate.toolchains.nvrtc", "kernelgate.toolchains.pyasc"),
    *("triton.compiler", "triton.runtime.build", "torch.utils.cpp_extension", "torch._dynamo.convert_frame"),
    *("cutlass.base_dsl.compiler", "cupy.cuda.compiler", "numba.core.compiler", "asc.runtime.compiler"),
)
_COMPILERS = ("cc1", "cc1plus", "clang", "clang++", "nvcc", "cicc", "ptxas", "nvlink", "ld", "ninja", "bisheng")


def preload() -> None:
    """Do once, before forking, what every worker would do. None of it touches a device."""
    with contextlib.suppress(ImportError):
        if torch.version.cuda:
            importlib.import_module("cuda.bindings.driver")
    keep_overrides_apart()
    gc.freeze()  # a full collection of torch's objects takes as long as several cases


def preload_more() -> None:
    """torch imports this, and sympy, for its first backward pass. That can take seconds."""
    with contextlib.suppress(ImportError):
        importlib.import_module("torch.fx.experimental.symbolic_shapes")
    gc.freeze()


def _keep_bytecode_of_installed_packages_only() -> None:
    """Stale bytecode can outlive a quick edit to a kernel's file.

    But some installers compile nothing, and each worker would then spend seconds on the parts of torch that load late.
    """
    installed, write = tuple(site.getsitepackages()), SourceFileLoader.set_data

    def write_if_installed(loader: SourceFileLoader, *args: Any, **kwargs: Any) -> None:
        if loader.path.startswith(installed):
            write(loader, *args, **kwargs)

    SourceFileLoader.set_data = write_if_installed  # type: ignore[method-assign, assignment]


def _is_compiling() -> bool:
    """Whether the main thread is inside a known compiler, or has started one."""
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        if str(frame.f_globals.get("__name__")).startswith(_COMPILER_MODULES):
            return True
        frame = frame.f_back
    return has_descendant(_COMPILERS)


def _watch_for_compilers(progress: ProgressWriter) -> None:
    while True:
        last_look = time.monotonic()
        time.sleep(_SAMPLE)
        if (clock := progress.clock) and time.monotonic() - clock.since > _SAMPLE:
            progress.note_compiling(_is_compiling(), last_look)


def _answer(request: Request, report: Callable[[Stage | Verdict], None]) -> Done:
    if request.order:
        from kernelgate.reproducers.cases import of_a_case  # which few workers need

        return of_a_case(request.plan, request.settings, request.order, report)
    run = run_example if request.plan.example else run_case
    return run(request.plan, request.settings, request.mode, report)


def serve(descriptor: int, progress_file: int, log: int) -> None:
    os.dup2(log, 1)
    os.dup2(log, 2)
    for each in (descriptor, progress_file, log):
        os.set_inheritable(each, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    faulthandler.enable(all_threads=False)
    _keep_bytecode_of_installed_packages_only()
    if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "0")):
        torch.set_num_threads(max(torch.get_num_threads() // workers, 1))
    connection, progress, libc, pid = (
        Connection(descriptor),
        ProgressWriter(progress_file),
        ctypes.CDLL(None),
        os.getpid(),
    )
    threading.Thread(target=_watch_for_compilers, args=[progress], daemon=True).start()

    def report(news: Stage | Verdict) -> None:
        if os.getpid() != pid:  # a kernel forked, and its child came back here
            os._exit(0)
        progress.write(news)

    while True:
        try:
            request: Request = connection.recv()
        except (EOFError, ConnectionError):
            return
        os.chdir(request.folder)
        progress.begin(request)
        done = _answer(request, report)
        progress.end()
        libc.fflush(None)
        connection.send(done)
        if done.needs_restart:
            return
