"""What passes between pytest and a worker: a request, the worker's progress on it, and at last a `Done`.

A case passes some fifty stages. A message for each would wake pytest as often, so the worker keeps its progress in a
file, at which pytest looks now and then. The file outlives a worker that crashes.
"""

import mmap
import os
import pickle
import struct
import threading
import time
import zlib
from typing import NamedTuple

from kernelgate.model.verdict import Mode, Settings, Stage, Verdict
from kernelgate.reproducers.order import Order
from kernelgate.spec.plans import Plan

COMPILE_LIMIT = 1800.0  # seconds of one stage
START = Stage("the worker's start")
_HEADER = struct.Struct("II")  # a record's length and checksum


class Request(NamedTuple):
    plan: Plan
    settings: Settings
    mode: Mode
    folder: str
    order: Order | None = None  # to write a reproducer of the case, in place of running it

    def limit_on(self, stage: Stage) -> float:
        return stage.limit or max(5 * self.settings.timeout, 30)


class Clock(NamedTuple):
    """Of one stage. Time in a compiler does not count against its limit."""

    since: float  # by the monotonic clock, which all processes share
    limit: float
    compiled: float = 0.0  # seconds
    is_compiling: bool = False

    def is_overdue(self, now: float) -> bool:
        if self.is_compiling:
            return now - self.since > self.limit + COMPILE_LIMIT
        return now - self.since - self.compiled > self.limit


class Progress(NamedTuple):
    clock: Clock
    stage: Stage
    verdict: Verdict

    @classmethod
    def read(cls, descriptor: int) -> "Progress | None":
        """None if nothing is written yet, or a record is being written."""
        data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        length, checksum = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
        if not length or zlib.crc32(record := data[_HEADER.size : _HEADER.size + length]) != checksum:
            return None
        clock, stage, verdict = pickle.loads(record)
        return cls(Clock(*clock), Stage(*stage), pickle.loads(verdict))


class ProgressWriter:
    def __init__(self, descriptor: int) -> None:
        self.clock: Clock | None = None  # between requests
        self._descriptor, self._lock = descriptor, threading.Lock()
        self._memory = self._mapped(mmap.PAGESIZE)

    def begin(self, request: Request) -> None:
        with self._lock:
            self._request, self._stage, self._verdict = request, START, _NO_VERDICT
            self.clock = Clock(time.monotonic(), request.limit_on(START))

    def end(self) -> None:
        with self._lock:
            self.clock = None

    def write(self, news: Stage | Verdict) -> None:
        with self._lock:
            if isinstance(news, Verdict):
                self._verdict = pickle.dumps(news)
            elif self.clock and self.clock.is_overdue(time.monotonic()):
                threading.Event().wait()  # pytest was busy and has not seen that yet. It ends this process when it does
            else:
                self.clock, self._stage = Clock(time.monotonic(), self._request.limit_on(news)), news
            self._publish()

    def note_compiling(self, is_compiling: bool, last_look: float) -> None:
        """The time since the last look goes to whatever was seen then."""
        with self._lock:
            if (clock := self.clock) and (is_compiling or clock.is_compiling):
                seconds = (time.monotonic() - max(last_look, clock.since)) * clock.is_compiling
                self.clock = clock._replace(compiled=clock.compiled + seconds, is_compiling=is_compiling)
                self._publish()

    def _publish(self) -> None:
        record = pickle.dumps((tuple(self.clock or ()), tuple(self._stage), self._verdict))
        data = _HEADER.pack(len(record), zlib.crc32(record)) + record
        if len(data) > len(self._memory):
            self._memory = self._mapped(2 * len(data))
        self._memory[: len(data)] = data

    def _mapped(self, size: int) -> mmap.mmap:
        """Writing to a mapping needs no system call, which is slow in a sandbox."""
        os.ftruncate(self._descriptor, size)
        return mmap.mmap(self._descriptor, size)


_NO_VERDICT = pickle.dumps(Verdict())
