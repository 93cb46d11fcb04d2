"""Let a launcher import torch while pytest is still starting and collecting, which takes a second or more."""

import os
import sys

from kernelgate.worker.launcher import Launcher

_started: list[tuple[Launcher, object]] = []  # at most one, with what it inherited


def begin() -> None:
    if not _started:
        launcher = Launcher()
        launcher.start()
        _started.append((launcher, _surroundings()))


def take() -> Launcher:
    """The one that was begun, unless a plugin or a conftest.py has since changed what a launcher inherits."""
    if _started and _started[0][1] == _surroundings():
        return _started.pop()[0]
    abandon()
    return Launcher()


def abandon() -> None:
    if _started:
        _started.pop()[0].close()


def _surroundings() -> object:
    """pytest announces itself, and each test, in variables of its own."""
    ignored = ("PYTEST_VERSION", "PYTEST_CURRENT_TEST")
    return list(sys.path), {name: value for name, value in os.environ.items() if name not in ignored}
