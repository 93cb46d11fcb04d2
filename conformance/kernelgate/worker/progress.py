"""What the worker is doing, and its verdict so far, in a file that outlives it.

A case passes some thirty stages. A message for each would wake pytest as often, so it looks only now and then.
"""

import mmap
import os
import pickle
import struct
import time
import zlib
from typing import NamedTuple

from kernelgate.model.verdict import Stage, Verdict

_HEADER = struct.Struct("II")  # a record's length and checksum


class Progress(NamedTuple):
    since: float  # when the stage began, by the monotonic clock, which all processes share
    stage: Stage
    verdict: Verdict


class Writer:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.memory = self._mapped(mmap.PAGESIZE)
        self.begin()

    def begin(self) -> None:
        self.since, self.stage, self.verdict = time.monotonic(), Stage("the worker's start"), pickle.dumps(Verdict())

    def write(self, news: Stage | Verdict) -> None:
        if isinstance(news, Stage):
            self.since, self.stage = time.monotonic(), news
        else:
            self.verdict = pickle.dumps(news)
        record = pickle.dumps((self.since, tuple(self.stage), self.verdict))
        data = _HEADER.pack(len(record), zlib.crc32(record)) + record
        if len(data) > len(self.memory):
            self.memory = self._mapped(2 * len(data))
        self.memory[: len(data)] = data

    def _mapped(self, size: int) -> mmap.mmap:
        """Writing to a mapping needs no system call, which is slow in a sandbox."""
        os.ftruncate(self.descriptor, size)
        return mmap.mmap(self.descriptor, size)


def read(descriptor: int) -> Progress | None:
    """None if nothing is written yet, or a record is being written."""
    data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
    length, checksum = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
    if not length or zlib.crc32(record := data[_HEADER.size : _HEADER.size + length]) != checksum:
        return None
    since, stage, verdict = pickle.loads(record)
    return Progress(since, Stage(*stage), pickle.loads(verdict))
