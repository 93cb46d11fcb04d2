"""The worker: runs the plans that it is sent, and says what it is doing."""

import ctypes
import faulthandler
import os
import resource
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

import torch

from kernelgate.execution.runner import Runner
from kernelgate.verdict import Stage
from kernelgate.worker.compiling import is_compiling
from kernelgate.worker.messages import Compiling, Done, Request

_SAMPLE = 0.1  # seconds between looks for a compiler


class _Channel:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.lock = threading.Lock()
        self.pid = os.getpid()
        self.since: float | None = None  # when the present stage began

    def send(self, message: Any) -> None:
        if os.getpid() != self.pid:  # a kernel forked, and its child came back here
            os._exit(0)
        with self.lock:
            if isinstance(message, Stage | Done):
                self.since = time.monotonic() if isinstance(message, Stage) else None
            self.connection.send(message)

    def watch(self) -> None:
        was = False
        while True:
            time.sleep(_SAMPLE)
            since = self.since
            if (now := since is not None and time.monotonic() - since > _SAMPLE and is_compiling()) or was:
                self.send(Compiling(was := now))


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    faulthandler.enable(all_threads=False)
    sys.dont_write_bytecode = True  # stale bytecode can outlive a quick edit to a kernel's file
    if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "0")):
        torch.set_num_threads(max(torch.get_num_threads() // workers, 1))
    channel, libc = _Channel(Connection(descriptor)), ctypes.CDLL(None)
    threading.Thread(target=channel.watch, daemon=True).start()
    while True:
        try:
            request: Request = channel.connection.recv()
        except EOFError:
            return
        os.chdir(request.folder)
        runner = Runner(request.plan, request.settings, request.mode, channel.send)
        verdict = runner.run()
        libc.fflush(None)
        channel.send(Done(verdict, runner.device.needs_restart, runner.device.faulted))
