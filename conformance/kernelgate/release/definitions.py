"""What the gated cases are today, by which a stale result is told.

To plan and hash a case takes as long as to read its result. So for many cases a second process does it meanwhile.
"""

import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from kernelgate.errors import SpecError
from kernelgate.spec.cases import Case
from kernelgate.spec.fingerprint import fingerprint, helpers_fingerprint

MANY_CASES = 5000


class Definition(NamedTuple):
    own: str
    helpers: str


class Definitions:
    def __init__(self, cases: Sequence[Case], answer: Connection | None = None) -> None:
        """`answer` will bring the definitions of the first cases. Any others are worked out here."""
        self._cases, self._answer = cases, answer
        self._known: list[str] = []

    def of(self, index: int) -> Definition:
        """Raises SpecError if that case has no plan."""
        if self._answer:
            with suppress(EOFError, OSError):  # the other process was killed
                self._known = self._answer.recv_bytes().decode().splitlines()
            self._answer = None
        if index < len(self._known):
            return Definition(*self._known[index].split())
        return _definition(self._cases[index])


@contextmanager
def begun(cases: Sequence[Case]) -> Iterator[Definitions]:
    if len(cases) < MANY_CASES:
        yield Definitions(cases)
        return
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_send, args=(cases, ours, theirs))
    process.start()
    theirs.close()
    try:
        yield Definitions(cases, ours)
    finally:
        process.kill()
        process.join()
        ours.close()


def _send(cases: Sequence[Case], reading_end: Connection, writing_end: Connection) -> None:
    reading_end.close()  # so that writing fails, and does not wait, if the gate has gone
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    lines = bytearray()
    with suppress(SpecError):  # the gate meets it again, and reports it
        for case in cases:
            lines += f"{' '.join(_definition(case))}\n".encode()
    with suppress(BrokenPipeError):
        writing_end.send_bytes(lines)


def _definition(case: Case) -> Definition:
    plan = case.plan()
    return Definition(fingerprint(plan), helpers_fingerprint(plan))
