"""pytest's handle on one worker: give it a request, hold it to the clock, and turn its death into a verdict."""

import contextlib
import os
import select
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NamedTuple

from kernelgate.model.findings import Finding, Kind, Origin
from kernelgate.model.verdict import Done, Verdict
from kernelgate.worker.launcher import NUMBER, Launcher, Log
from kernelgate.worker.processes import kill_group, kills_for_memory
from kernelgate.worker.protocol import COMPILE_LIMIT, START, Clock, Progress, Request

_TICK = 50  # milliseconds between looks at the clock
_START_LIMIT, _STOP_LIMIT = 600, 60  # seconds; importing torch from a cold network disk is slow


class Answer(NamedTuple):
    verdict: Verdict
    memory_fault: bool = False  # a segfault, or a fault on the device
    died_early: bool = False  # before the kernel was called


class Worker:
    def __init__(self, launcher: Launcher, log: Log | None = None) -> None:
        """Does not wait for the process to start. It prints to `log`, or else to a log of its own."""
        self.log = log or Log()
        self.pid: int | None = None
        self.is_alive = True
        self.is_used = False  # whether any case has run in it. The supervisor sets this
        self.unanswered: Request | None = None
        self.stage = START  # as it was at the latest look
        self._progress = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        self._status, launchers = socket.socketpair()  # gives the worker's id, and later its exit code
        with theirs, launchers:
            launcher.fork(launchers.fileno(), theirs.fileno(), self._progress.fileno(), self.log.file.fileno())
        self._news = select.poll()
        self._news.register(self._connection, select.POLLIN)
        self._news.register(self._status, select.POLLIN)

    def send(self, request: Request) -> None:
        self.unanswered, self.stage = request, START
        self.pid = self.pid or self._number(_START_LIMIT)
        self._sent_at = time.monotonic()
        with contextlib.suppress(ConnectionError):
            self._connection.send(request)
        self._kills = kills_for_memory()

    def answer(self, on_compiling: Callable[[], None] = lambda: None) -> Answer:
        """Waits for it. A worker that cannot go on is stopped."""
        assert self.unanswered
        answer = self._answer_to(self.unanswered, on_compiling)
        if answer.verdict.builds:
            on_compiling()
        self.unanswered = None
        return answer

    @property
    def is_idle(self) -> bool:
        """Whether it is waiting for a request, and has not died meanwhile."""
        return self.is_alive and not self._news.poll(0)

    def _answer_to(self, request: Request, on_compiling: Callable[[], None]) -> Answer:
        if not self.pid:
            self.stop()
            return Answer(Verdict(error="the worker process did not start"))
        latest = Progress(Clock(self._sent_at, request.limit_on(START)), START, Verdict())
        while not (ready := dict(self._news.poll(_TICK))):
            now, latest = time.monotonic(), self._look(latest)
            if latest.clock.is_overdue(now):
                return self._time_out(latest, request)
            if latest.verdict.builds:
                on_compiling()
        with contextlib.suppress(EOFError, OSError):
            if self._connection.fileno() in ready:
                done: Done = self._connection.recv()
                if done.needs_restart:
                    self.stop()
                return Answer(done.verdict, memory_fault=done.faulted)
        code = self._end(grace=10)
        latest = self._look(latest)
        self.stop()
        if code == -signal.SIGKILL and kills_for_memory() != self._kills:
            return Answer(replace(latest.verdict, skip="too little memory: the system killed the worker"))
        answer = _death(Kind.CRASH, Origin(f"status {code}"), _ending(code), latest)
        return answer._replace(memory_fault=code in (-signal.SIGSEGV, -signal.SIGBUS))

    def stop(self, grace: float = 0) -> None:
        """Unless it ends by itself within `grace` seconds. Its log can still be read."""
        self._connection.close()  # at which an idle one ends
        self._end(grace)
        self._status.close()
        self._progress.close()

    def _end(self, grace: float) -> int | None:
        """Gives its exit code, if that is known."""
        was_alive, self.is_alive = self.is_alive, False
        if not (was_alive and self.pid):
            return None
        if (code := self._number(grace)) is not None:
            return code
        kill_group(self.pid)
        return self._number(_STOP_LIMIT)

    def _number(self, limit: float) -> int | None:
        self._status.settimeout(limit)
        with contextlib.suppress(OSError):
            if data := self._status.recv(NUMBER.size):
                return int(NUMBER.unpack(data)[0])
        return None

    def _look(self, latest: Progress) -> Progress:
        found = Progress.read(self._progress.fileno())
        latest = found if found and found.clock.since >= self._sent_at else latest  # an older one is the last case's
        self.stage = latest.stage
        return latest

    def _time_out(self, latest: Progress, request: Request) -> Answer:
        assert self.pid
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGABRT)  # its last words are where it stood
        self.stop(grace=1)
        is_call = latest.stage.at_stake and latest.stage.limit  # its limit may include a delay of ours
        limit = f"time limit of {request.settings.timeout if is_call else latest.clock.limit:g}"
        if latest.clock.is_compiling:
            limit = f"compile time limit of {COMPILE_LIMIT:g}"
        return _death(Kind.TIMEOUT, None, f"timed out: the {limit} s passed", latest)


def _death(kind: Kind, origin: Origin | None, how: str, latest: Progress) -> Answer:
    _, stage, verdict = latest
    message = f"{how} during {stage.label}"
    if not stage.at_stake:
        return Answer(replace(verdict, error=message), died_early=not verdict.checks)
    for check in stage.at_stake:
        verdict = verdict.with_finding(Finding(check, kind, None, message, origin))
    return Answer(verdict)


def _ending(code: int | None) -> str:
    if code is None:
        return "the process vanished"
    if code >= 0:
        return f"the process exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"the process crashed with {name} ({signal.strsignal(-code)})"
