"""The worker: runs the plans that it is sent, and says what it is doing."""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import resource
import site
import threading
import time
from importlib.machinery import SourceFileLoader
from multiprocessing.connection import Connection
from typing import Any

import torch

from kernelgate.engine import keep_overrides_apart, run_case
from kernelgate.model.verdict import Done, Stage, Verdict
from kernelgate.worker.compiling import is_compiling
from kernelgate.worker.messages import Compiling, Request
from kernelgate.worker.progress import Writer

_SAMPLE = 0.1  # seconds between looks for a compiler


class _Channel:
    def __init__(self, connection: Connection, progress: int) -> None:
        self.connection, self.progress = connection, Writer(progress)
        self.lock = threading.Lock()
        self.pid = os.getpid()
        self.busy = False

    def _stay_alone(self) -> None:
        if os.getpid() != self.pid:  # a kernel forked, and its child came back here
            os._exit(0)

    def report(self, news: Stage | Verdict) -> None:
        self._stay_alone()
        self.progress.write(news)

    def send(self, message: Compiling | Done) -> None:
        self._stay_alone()
        with self.lock:
            self.connection.send(message)

    def watch(self) -> None:
        was = False
        while True:
            time.sleep(_SAMPLE)
            if (now := self.busy and time.monotonic() - self.progress.since > _SAMPLE and is_compiling()) or was:
                self.send(Compiling(was := now))


def preload() -> None:
    """Do once, before forking, what every worker would do. None of it touches a device."""
    with contextlib.suppress(ImportError):
        if torch.version.cuda:
            importlib.import_module("cuda.bindings.driver")
    keep_overrides_apart()
    gc.freeze()  # a full collection of torch's objects takes as long as several cases


def preload_more() -> None:
    """Once workers come and go. torch imports sympy for its first backward pass, which can take seconds."""
    with contextlib.suppress(ImportError):
        importlib.import_module("sympy")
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


def serve(descriptor: int, progress: int) -> None:
    os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    faulthandler.enable(all_threads=False)
    _keep_bytecode_of_installed_packages_only()
    if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "0")):
        torch.set_num_threads(max(torch.get_num_threads() // workers, 1))
    channel, libc = _Channel(Connection(descriptor), progress), ctypes.CDLL(None)
    threading.Thread(target=channel.watch, daemon=True).start()
    while True:
        try:
            request: Request = channel.connection.recv()
        except EOFError:
            return
        os.chdir(request.folder)
        channel.progress.begin()
        channel.busy = True
        done = run_case(request.plan, request.settings, request.mode, channel.report)
        channel.busy = False
        libc.fflush(None)
        channel.send(done)
