"""The process between pytest and its workers, and pytest's handle on it.

It imports torch once and never touches a device, so it can fork a fresh worker in milliseconds.
It runs no user's code, so it is always able to clean up when pytest goes away.
"""

import contextlib
import fcntl
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kernelgate.worker import processes

NUMBER = struct.Struct("i")
_IDLE = 0.5  # seconds
_MANY_WORKERS = 3
_STOP_LIMIT = 60  # seconds
_KEPT = 3000  # bytes of output, from each end
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_ALLOCATOR_SETTINGS = {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from kernelgate.worker.launcher import main; main()"


class Log:
    """What a process prints."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        fcntl.fcntl(self.file, fcntl.F_SETFL, os.O_APPEND)  # so that writers follow when it is emptied

    def __del__(self) -> None:
        self.file.close()

    def take(self, kept: int = _KEPT) -> str:
        """What was written since the last time, with the middle of a flood left out."""
        if not (size := os.fstat(log := self.file.fileno()).st_size):
            return ""
        data = os.pread(log, 2 * kept, 0)
        if size > 2 * kept:
            data = data[:kept] + b"\n[... %d bytes ...]\n" % (size - 2 * kept) + os.pread(log, kept, size - kept)
        self.file.truncate(0)
        return data.decode(errors="replace").strip()


class Launcher:
    def __init__(self, wrapper: Sequence[str] = (), variables: Mapping[str, str] | None = None) -> None:
        self.wrapper, self.variables, self.log = wrapper, variables or {}, Log()
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Unless it is running."""
        if self.process and self.process.poll() is None:
            return
        self.close()
        self._control, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        socket.send_fds(self._control, [b"l"], [lifeline])
        os.close(lifeline)
        paths = [*sys.path, str(Path(__file__).resolve().parents[2])]
        with theirs:
            self.process = subprocess.Popen(
                [*self.wrapper, sys.executable, "-u", "-c", _BOOT, *paths],
                stdin=theirs.fileno(),
                stdout=self.log.file,
                stderr=self.log.file,
                env={**os.environ, **self.variables},
                start_new_session=True,
            )

    def fork(self, status: int, connection: int, progress: int, log: int) -> None:
        """Ask for a worker with these descriptors. `status` gets its id, and later its exit code."""
        self.start()
        with contextlib.suppress(ConnectionError):
            socket.send_fds(self._control, [b"w"], [status, connection, progress, log])

    def close(self) -> None:
        """The launcher then ends its workers, and all that they started."""
        if process := self.process:
            self.process = None
            self._control.close()
            os.close(self._lifeline)
            try:
                process.wait(_STOP_LIMIT)
            except subprocess.TimeoutExpired:
                processes.kill_group(process.pid)


def main() -> None:
    control = socket.socket(fileno=os.dup(0))  # standard input survives a wrapper such as compute-sanitizer
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    [lifeline] = socket.recv_fds(control, 1, 1)[1]
    processes.die_with_writer(lifeline)
    if select.select([lifeline], [], [], 0)[0]:  # pytest has gone already
        return
    for name in os.environ.keys() & _ALLOCATOR_SETTINGS:  # that allocator cannot serve guarded tensors or replays
        os.environ[name] = os.environ[name].replace("cudaMallocAsync", "native")
    # A vendor's package may patch torch, so `preload` imports it, once it knows how torch was before.
    autoload, os.environ[_AUTOLOAD] = os.environ.get(_AUTOLOAD, "1"), "0"
    from kernelgate.worker import child

    os.environ[_AUTOLOAD] = autoload
    child.preload()
    processes.die_with_writer(lifeline, armed=False)
    processes.adopt_orphans()
    os.close(lifeline)
    try:
        if not select.select([control], [], [], _IDLE)[0]:  # pytest is collecting a large suite, so use the time
            child.preload_more()
        _serve(control, child.serve, child.preload_more)
    finally:
        processes.kill_children()
    os._exit(0)  # tearing torch down would take a second


def _serve(control: socket.socket, work: Callable[[int, int, int], None], preload_more: Callable[[], None]) -> None:
    """Fork a worker for each message, and report each worker's end, until pytest closes `control`."""
    workers: dict[int, tuple[int, int]] = {}  # by id: its status socket, and the pipe that keeps it alive
    forks = 0
    alarm, bell = socket.socketpair()  # rings when a child has ended
    bell.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(bell.fileno())
    while True:
        if alarm in select.select([control, alarm], [], [])[0]:
            alarm.recv(4096)
            _report_endings(workers)
            continue
        if not (descriptors := socket.recv_fds(control, 1, 4)[1]):
            return
        if (forks := forks + 1) == _MANY_WORKERS:
            preload_more()
        status, *theirs = descriptors
        child_end, own_end = os.pipe()
        if not (pid := os.fork()):
            try:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for pair in (*workers.values(), (status, own_end), (control.detach(), alarm.detach(), bell.detach())):
                    _close(*pair)
                os.setpgid(0, 0)
                processes.die_with_writer(child_end)
                work(*theirs)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.setpgid(pid, pid)
        _close(child_end, *theirs)
        workers[pid] = status, own_end
        _tell(status, pid)


def _report_endings(workers: dict[int, tuple[int, int]]) -> None:
    """Nothing that a worker started is left once its end is known."""
    for pid in list(workers):
        if (ended := os.waitpid(pid, os.WNOHANG))[0]:
            status, own_end = workers.pop(pid)
            processes.kill_group(pid)
            processes.kill_children(spared_groups=workers)
            _tell(status, os.waitstatus_to_exitcode(ended[1]))
            _close(status, own_end)


def _tell(status: int, number: int) -> None:
    with contextlib.suppress(ConnectionError):
        os.write(status, NUMBER.pack(number))


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
