"""Say what is being done, once it has taken a while."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TextIO

from kernelgate.model.errors import printable

_FIRST, _FIRST_IF_PATIENT, _LONGEST_SILENCE, _TICK = 5.0, 30.0, 60.0, 0.25  # seconds


class Narrator:
    """Prints lines such as "kernelgate, after 5 s: rope/cuda/long/n=65537: running the oracle", ever less often."""

    def __init__(self, stage: Callable[[], str], stream: TextIO | None = None, is_patient: bool = False) -> None:
        """`stage` is called from another thread. The stream is standard error, unless one is given.

        Of processes that start together, all but one are patient, or each would tell of the same slow import.
        """
        self._stage, self._stream = stage, stream
        self._first = _FIRST_IF_PATIENT if is_patient else _FIRST
        self._subjects: list[str] = []
        self._since, self._due = 0.0, 0.0
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="kernelgate's narrator", daemon=True).start()

    @contextmanager
    def about(self, subject: str) -> Iterator[None]:
        """These nest, and the time counts from the start of the outermost."""
        if not self._subjects:
            self._since, self._due = time.monotonic(), self._first
        self._subjects.append(subject)
        try:
            yield
        finally:
            self._subjects.pop()

    def close(self) -> None:
        self._stage = str  # a daemon thread that frees a tensor while Python exits aborts the process
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(_TICK):
            subjects, seconds = list(self._subjects), time.monotonic() - self._since
            if subjects and seconds >= self._due:
                gap = "\n" * (self._due == self._first)  # ends a line of pytest's dots
                self._due = seconds + min(seconds, _LONGEST_SILENCE)
                words = printable(": ".join(filter(None, [*subjects, self._stage()])))
                with suppress(OSError, ValueError):  # the stream may be closed
                    (stream := self._stream or sys.stderr).write(f"{gap}kernelgate, after {seconds:.0f} s: {words}\n")
                    stream.flush()


@contextmanager
def narrating(
    subject: str, stage: Callable[[], str] = str, stream: TextIO | None = None, is_patient: bool = False
) -> Iterator[None]:
    """For one piece of work."""
    with closing(Narrator(stage, stream, is_patient)) as narrator, narrator.about(subject):
        yield
