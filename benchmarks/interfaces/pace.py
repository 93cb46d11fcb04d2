"""A pytest plugin that prints the usual time from one case's result to the next."""

import itertools
import statistics
import time

import pytest

_ends: list[float] = []


def pytest_runtest_logfinish() -> None:
    _ends.append(time.perf_counter())


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if steps := [later - earlier for earlier, later in itertools.pairwise(_ends)]:
        terminalreporter.write_line(f"pace: {1000 * statistics.median(steps):.1f} ms a case, of {len(_ends)}")
