"""pytest's handle on the launcher, and through it on one worker at a time."""

import os
import select
import socket
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

from kernelgate.worker.launcher import NUMBER
from kernelgate.worker.processes import kill_group

_START_LIMIT = 600  # seconds; importing torch from a cold network disk is slow
_STOP_LIMIT = 60
_KEPT = 3000  # bytes of output, from each end
_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; from kernelgate.worker.launcher import main; "
    "main(int(sys.argv[1]), int(sys.argv[2]))"
)


class StartFailed(Exception):
    """No worker could be started."""


class WorkerProcess:
    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self.connection: Connection | None = None
        self.launcher: subprocess.Popen[bytes] | None = None

    def _launch(self) -> None:
        self.control, theirs = socket.socketpair()
        lifeline, self.lifeline = os.pipe()
        paths = [*sys.path, str(Path(__file__).resolve().parents[2])]
        self.launcher = subprocess.Popen(
            [sys.executable, "-u", "-c", _BOOT, str(theirs.fileno()), str(lifeline), *paths],
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=self.log,
            pass_fds=(theirs.fileno(), lifeline),
            start_new_session=True,
        )
        theirs.close()
        os.close(lifeline)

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
            self._launch()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self.control, [b"w"], [theirs.fileno()])
        self.connection = Connection(ours.detach())
        if (pid := self._number(_START_LIMIT)) is None:
            self.close()
            raise StartFailed("the worker process did not start")
        self.pid = pid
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

    def printed(self) -> str:
        """What was written since the last time, with the middle of a flood left out."""
        if not (size := os.fstat(log := self.log.fileno()).st_size):
            return ""
        data = os.pread(log, 2 * _KEPT, 0)
        if size > 2 * _KEPT:
            data = data[:_KEPT] + b"\n[... %d bytes ...]\n" % (size - 2 * _KEPT) + os.pread(log, _KEPT, size - _KEPT)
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
