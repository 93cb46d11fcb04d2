"""Let a launcher import torch while pytest is still starting and collecting, which takes a second or more."""

import os
import sys

from kernelgate.worker.process import WorkerProcess

_started: list[tuple[WorkerProcess, object]] = []  # at most one, with what it inherited


def begin() -> None:
    if not _started:
        process = WorkerProcess()
        process.launch()
        _started.append((process, _surroundings()))


def take() -> WorkerProcess:
    """The one that was begun, unless a plugin or a conftest.py has since changed what a launcher inherits."""
    if _started and _started[0][1] == _surroundings():
        return _started.pop()[0]
    abandon()
    return WorkerProcess()


def abandon() -> None:
    if _started:
        _started.pop()[0].discard()


def _surroundings() -> object:
    """pytest announces itself, and each test, in variables of its own."""
    ignored = ("PYTEST_VERSION", "PYTEST_CURRENT_TEST")
    return list(sys.path), {name: value for name, value in os.environ.items() if name not in ignored}
