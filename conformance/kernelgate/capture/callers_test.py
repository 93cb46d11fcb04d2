"""Give the verdicts of `check` to the pytest test that called it, as JUnit properties. No plugin need be loaded."""

import os
import shlex
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from kernelgate.model.errors import shown
from kernelgate.model.records import Record
from kernelgate.model.verdict import Verdict
from kernelgate.report import check_calls, commands, properties

if TYPE_CHECKING:
    import pytest


class ReportedCall:
    """One call of `check`. Outside a test, it does nothing."""

    def __init__(self) -> None:
        item = _running_test()
        self._test = vars(item).setdefault("kernelgate_calls", _Test(item)) if item else None
        self._number = 0

    @property
    def save_failures(self) -> Path | None:
        """The folder that the test's run was given, if the plugin is loaded."""
        config = self._test.item.config if self._test else None
        name = config.getoption("kernelgate_save_failures", None) if config else None
        return config.invocation_params.dir / name if config and name else None

    def conclude(self, verdict: Verdict, problem: str | None) -> None:
        """`problem` is what the call raises. A later conclusion replaces an earlier one."""
        if not self._test:
            return
        findings = tuple(replace(finding, outputs=None) for finding in verdict.findings)  # pytest keeps every test
        verdict = replace(verdict, findings=findings, versions={"torch": str(torch.__version__)})
        if problem and not (findings or verdict.error):
            verdict = replace(verdict, error=problem.removeprefix("the kernel was not judged: "), skip=None)
        self._number = self._number or len(self._test.records) + 1
        self._test.put(self._number, verdict, is_tolerated=bool(findings) and not problem)


class _Test:
    def __init__(self, item: "pytest.Item") -> None:
        self.item = item
        self.records: dict[int, Record] = {}  # by the call's number. A test that is run again adds to them
        self._written: list[tuple[str, str]] = []
        self._is_due = False

    def put(self, number: int, verdict: Verdict, is_tolerated: bool) -> None:
        item, is_on_the_host = self.item, verdict.device in ("cpu", "none")
        device_type = "cpu" if is_on_the_host else str(torch.accelerator.current_accelerator())
        self.records[number] = record = properties.record_of(
            check_calls.identifier(item.nodeid, number), device_type, verdict
        )
        record.test, record.is_tolerated = item.nodeid, is_tolerated
        record.build_id = item.config.getoption("kernelgate_build_id", None) or ""
        if record.has_failed:
            record.folder = str(folder := item.config.invocation_params.dir)
            place = f"{shown(item.path, folder)}::{item.nodeid.partition('::')[2]}"
            record.reproduce = shlex.join([*commands.program("pytest", folder), place])
        if not self._is_due:
            with suppress(AssertionError):  # pytest takes none from a hook that comes before the test's setup
                item.addfinalizer(self._write)
                self._is_due = True

    def _write(self) -> None:
        listed = self.item.user_properties
        own = {id(pair) for pair in self._written}
        self._written, self._is_due = check_calls.encode([*self.records.values()]), False
        listed[:] = [*(pair for pair in listed if id(pair) not in own), *self._written]


def _running_test() -> "pytest.Item | None":
    """Found among the hooks that are running, in this thread or else in the main one. A teardown is too late."""
    if "PYTEST_CURRENT_TEST" not in os.environ:
        return None
    for innermost in (sys._getframe(), sys._current_frames().get(threading.main_thread().ident or 0)):
        for frame, _ in traceback.walk_stack(innermost):
            if frame.f_code.co_name in ("pytest_runtest_setup", "pytest_runtest_call") and "item" in frame.f_locals:
                return frame.f_locals["item"]  # type: ignore[no-any-return]
    return None
