"""What the gated cases are today, by which a stale result is told.

To plan and hash a case takes as long as to read its result. So for many cases a second process helps: it works back
from the last case, and leaves its answers in shared memory. The gate works forward, and never waits for it.
"""

import mmap
import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from kernelgate.cases.expansion import Case
from kernelgate.cases.fingerprint import fingerprint, helpers_fingerprint
from kernelgate.model.errors import SpecError
from kernelgate.worker.processes import die_with_parent

MANY_CASES = 5000
_WIDTH = 33  # bytes of an answer: two hashes, and a space


class Definition(NamedTuple):
    own: str
    helpers: str


class Definitions:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self._answers = mmap.mmap(-1, _WIDTH * len(cases))

    def of(self, index: int) -> Definition:
        """Raises SpecError if that case has no plan."""
        answer = self._answers[index * _WIDTH : (index + 1) * _WIDTH]
        if b"\0" not in answer:  # all of it has been written
            return Definition(*answer.decode().split())
        plan = self._cases[index].plan()
        return Definition(fingerprint(plan), helpers_fingerprint(plan))

    @contextmanager
    def helped(self) -> Iterator[None]:
        process = multiprocessing.get_context("fork").Process(target=self._work_back)
        if len(self._cases) >= MANY_CASES:
            with suppress(OSError):  # the system has no process to spare
                process.start()
        try:
            yield
        finally:
            if process.is_alive():
                process.kill()
                process.join()

    def _work_back(self) -> None:
        die_with_parent()
        with suppress(SpecError, KeyboardInterrupt):  # the gate meets these too, and reports them
            for index in reversed(range(len(self._cases))):
                self._answers[index * _WIDTH : (index + 1) * _WIDTH] = " ".join(self.of(index)).ljust(_WIDTH).encode()
