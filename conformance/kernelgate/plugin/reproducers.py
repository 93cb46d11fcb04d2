"""With --save-failures, end a run by writing a reproducer for each of its faults.

That takes the device, so under xdist it is the workers that do it. The first to claim a fault writes its reproducer.
"""

import hashlib
import uuid
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from kernelgate.model.errors import printable
from kernelgate.model.findings import Fault
from kernelgate.plugin.items import CaseItem, Run
from kernelgate.report.coverage import by_implementation
from kernelgate.reproducers.order import Reproducer
from kernelgate.search.reproducer import clarity, write_reproducer
from kernelgate.spec import variations
from kernelgate.worker.runner import Result

_RUN_ID, _WRITTEN = "kernelgate_run", "kernelgate_reproducers"  # keys, between xdist's processes
_UNFINISHED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)


class Reproducers:
    def __init__(self, config: pytest.Config, run: Run, folder: Path) -> None:
        self.config, self.run, self.folder = config, run, folder
        self.run_id: str = getattr(config, "workerinput", {}).get(_RUN_ID) or uuid.uuid4().hex
        self.simplest: dict[Fault, Result] = {}
        self.written: list[list[str]] = []  # the lines on each

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_RUN_ID] = self.run_id

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.written += getattr(node, "workeroutput", {}).get(_WRITTEN, [])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> None:
        result = item.result if isinstance(item, CaseItem) else None
        if result and result.verdict.findings and (fault := result.verdict.fault(result.case.id)):
            self.simplest[fault] = min(self.simplest.get(fault, result), result, key=_cost)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """After the reports, which an interruption here must not cost."""
        try:
            if session.exitstatus not in _UNFINISHED or session.shouldstop or session.shouldfail:
                self._write_all()
        except KeyboardInterrupt:
            self.written.append(["Interrupted, so some faults have no reproducer."])
        finally:
            if hasattr(self.config, "workeroutput"):
                self.config.workeroutput[_WRITTEN] = self.written
            else:
                for claim in self.folder.glob(f".{self.run_id}.*"):
                    claim.unlink(missing_ok=True)

    def _write_all(self) -> None:
        shrunk, siblings = self.run.shrunk_failures, by_implementation(self.run.cases)
        for result in self.simplest.values() if shrunk is None else shrunk:
            fault = result.verdict.fault(result.case.id)
            assert fault
            try:
                if shrunk is None and not self._claim(fault):
                    continue
                cases = siblings[fault.implementation] if shrunk is None else None
                lines = write_reproducer(self.run.runner, result, cases, self.folder).lines
            except OSError as error:
                lines = Reproducer(None, f"it could not be written: {error}").lines
            self.written.append([f"{fault.implementation}: {fault.cause}", *(f"    {line}" for line in lines)])

    def _claim(self, fault: Fault) -> bool:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            name = f".{self.run_id}.{hashlib.sha256(ascii(fault).encode()).hexdigest()[:16]}"
            (self.folder / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        yield  # so that these lines follow the list of faults
        if self.written:
            terminalreporter.section("reproducers")
        for lines in sorted(self.written):
            for line in lines:
                terminalreporter.write_line(printable(line))


def _cost(result: Result) -> tuple[object, ...]:
    """A failure that comes every time and clearly, with plain tensors, and small but not empty."""
    size = result.case.plan().most_elements
    return result.verdict.is_flaky, -clarity(result.verdict), len(variations.varied(result.case.axes)), not size, size
