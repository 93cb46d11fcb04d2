"""pytest's handle on the launcher, and through it on one worker at a time."""

import contextlib
import fcntl
import os
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from kernelgate.worker.launcher import NUMBER
from kernelgate.worker.processes import kill_group

_START_LIMIT = 600  # seconds; importing torch from a cold network disk is slow
_STOP_LIMIT = 60
_KEPT = 3000  # bytes of output, from each end
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from kernelgate.worker.launcher import main; main()"


class StartFailed(Exception):
    """No worker could be started."""


class WorkerProcess:
    def __init__(self, wrapper: Sequence[str] = (), variables: Mapping[str, str] | None = None) -> None:
        self.wrapper, self.variables = wrapper, variables or {}
        self.log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        fcntl.fcntl(self.log, fcntl.F_SETFL, os.O_APPEND)  # so that writers follow when it is emptied
        self.progress = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.connection: Connection | None = None
        self.starts = 0
        self.launcher: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        self.control, theirs = socket.socketpair()
        lifeline, self.lifeline = os.pipe()
        socket.send_fds(self.control, [b"l"], [lifeline, self.progress.fileno()])
        os.close(lifeline)
        paths = [*sys.path, str(Path(__file__).resolve().parents[2])]
        with theirs:
            self.launcher = subprocess.Popen(
                [*self.wrapper, sys.executable, "-u", "-c", _BOOT, *paths],
                stdin=theirs.fileno(),
                stdout=self.log,
                stderr=self.log,
                env={**os.environ, **self.variables},
                start_new_session=True,
            )

    def _number(self, limit: float) -> int | None:
        try:
            ready = select.select([self.control], [], [], limit)[0]
            data = self.control.recv(NUMBER.size, socket.MSG_WAITALL) if ready else b""
        except ConnectionError:
            return None
        return NUMBER.unpack(data)[0] if data else None

    def start(self) -> Connection:
        if self.launcher and self.launcher.poll() is not None:
            self.close()
        if not self.launcher:
            self.launch()
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):
            socket.send_fds(self.control, [b"w"], [theirs.fileno()])
        self.connection = Connection(ours.detach())
        if (pid := self._number(_START_LIMIT)) is None:
            self.close()
            raise StartFailed("the worker process did not start")
        self.pid, self.starts = pid, self.starts + 1
        return self.connection

    def stop(self, grace: float = 0) -> int | None:
        """End the worker, unless it ends by itself within `grace` seconds. Gives its exit code, if known."""
        if not self.connection:
            return None
        if not select.select([self.control], [], [], grace)[0]:
            kill_group(self.pid)
        if (code := self._number(_STOP_LIMIT)) is None:
            self.close()
        else:
            self.connection.close()
            self.connection = None
        return code

    def printed(self, kept: int = _KEPT) -> str:
        """What was written since the last time, with the middle of a flood left out."""
        if not (size := os.fstat(log := self.log.fileno()).st_size):
            return ""
        data = os.pread(log, 2 * kept, 0)
        if size > 2 * kept:
            data = data[:kept] + b"\n[... %d bytes ...]\n" % (size - 2 * kept) + os.pread(log, kept, size - kept)
        self.log.truncate(0)
        return data.decode(errors="replace").strip()

    def close(self) -> None:
        """The launcher ends the worker, and all that it started, when these close."""
        if self.launcher:
            self.control.close()
            os.close(self.lifeline)
            try:
                self.launcher.wait(_STOP_LIMIT)
            except subprocess.TimeoutExpired:
                kill_group(self.launcher.pid)
        if self.connection:
            self.connection.close()
        self.launcher = self.connection = None

    def discard(self) -> None:
        """Close it for good."""
        self.close()
        self.log.close()
        self.progress.close()
