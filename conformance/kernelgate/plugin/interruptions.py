"""Ctrl-C and SIGTERM stop a run once, so that it can still close its workers and write its report."""

import math
import signal
import threading
import time
from typing import Any

_GRACE = 15.0  # seconds in which another signal is ignored. xdist may take 10 to close its workers
# CI systems cancel with SIGTERM, which would end pytest at once. A handler that the suite has set is left alone.
_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interruptions:
    def __init__(self) -> None:
        self._last = -math.inf
        is_main = threading.current_thread() is threading.main_thread()
        self._taken = [number for number, usual in _USUAL.items() if is_main and signal.getsignal(number) == usual]
        for number in self._taken:
            signal.signal(number, self._interrupt)

    @property
    def _is_stopping(self) -> bool:
        return time.monotonic() < self._last + _GRACE

    def _interrupt(self, *_: object) -> None:
        if not self._is_stopping:
            self._last = time.monotonic()
            raise KeyboardInterrupt

    def pytest_runtest_logstart(self) -> None:
        """The run goes on, so a test must have caught the last interruption."""
        self._last = -math.inf

    def close(self) -> None:
        for number in () if self._is_stopping else self._taken:  # a late signal must not change the exit status
            signal.signal(number, _USUAL[number])
