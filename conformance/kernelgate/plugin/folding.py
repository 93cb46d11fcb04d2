"""Show many failures with one cause as one fault."""

from collections.abc import Generator
from typing import Any

import pytest

from kernelgate.model.errors import counted
from kernelgate.report import faults


class Folding:
    def __init__(self) -> None:
        self.failed: list[tuple[faults.Failure, pytest.TestReport]] = []
        self.passed: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        found: dict[str, Any] = dict(report.user_properties)
        if "report_version" not in found:
            return
        if report.failed:
            self.failed.append((faults.Failure(found, report.longreprtext), report))
        elif report.passed and report.when == "call" and found["evidence"] != "rejected":
            self.passed.append(found["case"])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        """Unless -v is given, pytest lists only the smallest case of each fault. Its counts and JUnit have them all."""
        found = faults.distinct((failure for failure, _ in self.failed), self.passed)
        repeated = {id(failure) for fault in found for failure in fault.failures[1:]}
        hidden = {id(report) for failure, report in self.failed if id(failure) in repeated}
        stats = terminalreporter.stats
        whole = {kind: stats[kind] for kind in ("failed", "error") if kind in stats}
        if terminalreporter.verbosity < 1:
            stats |= {
                kind: [report for report in reports if id(report) not in hidden] for kind, reports in whole.items()
            }
        try:
            yield
        finally:
            stats |= whole
        if hidden and not terminalreporter.config.pluginmanager.has_plugin("kernelgate.plugin.exploring"):
            terminalreporter.section(f"{counted(len(found), 'distinct fault')}; -v lists every case")
            for line in faults.lines(found):
                terminalreporter.write_line(line)
