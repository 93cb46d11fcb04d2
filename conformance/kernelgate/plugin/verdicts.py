"""Write `--json`, and say which recorded call fails first and which faults need other sizes."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from kernelgate.model.errors import UsageError, abridged, printable
from kernelgate.plugin import flags
from kernelgate.plugin.summary import Summary
from kernelgate.report import properties, targets, verdicts
from kernelgate.report.failures import headline
from kernelgate.report.verdicts import Context, Result


class Verdicts:
    def __init__(self, config: pytest.Config, summary: Summary) -> None:
        name = flags.values(config).json
        self.file: Path | None = None if name is None or config.option.help else config.invocation_params.dir / name
        self.summary = summary
        self.results: defaultdict[str, list[Result]] = defaultdict(list)
        if self.file:
            try:
                targets.check("--json", self.file, targets.VERDICTS)
                targets.write(self.file, b"")  # an earlier run's lines must not stand for one that never ends
            except UsageError as error:
                raise pytest.UsageError(str(error)) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (context := vars(report).get("context")) and (self.file or not report.passed):
            record = properties.decode(dict(report.user_properties))
            if report.skipped and record.outcome == "skipped" and isinstance(report.longrepr, tuple):
                record.verdict = replace(record.verdict, skip=report.longrepr[2].removeprefix("Skipped: "))
            self.results[record.implementation].append(Result(record, Context(*context)))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self.file:
            return
        unproved, lines = self.summary.unproved(), []
        is_cut_short = session.exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail or session.shouldstop
        for name, results in sorted(self.results.items()):
            problems = [line.removeprefix(f"{name}: ") for line in unproved if line.startswith(f"{name}: ")]
            if is_cut_short and len(results) < self.summary.run.whole.get(name, (math.inf,))[0]:
                problems.append("the run ended before all its cases did")
            lines.append(verdicts.line_for(name, results, problems).model_dump_json() + "\n")
        targets.write(self.file, "".join(lines).encode())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        yield  # so that these lines come last
        for line in self._lines():
            terminalreporter.write_line(printable(line), red=True)

    def _lines(self) -> Iterator[str]:
        every = [result for results in self.results.values() for result in results]
        if first := verdicts.first_failing_call(every):
            yield from _call_lines("The first recorded call that fails", first)
            drifting = verdicts.first_failing_call(each for each in every if "accuracy" in each.record.verdict.failures)
            if drifting and drifting is not first:
                yield from _call_lines("The first whose result is wrong", drifting)
        guessed = {result.context.guessed_oracle for result in every if result.record.has_failed} - {""}
        if guessed:
            yield (
                f"`record --extends` guessed how the arguments join in {abridged(sorted(guessed), 3)}. If a kernel has "
                "another convention, such as its order of dimensions or of results, edit that."
            )
        for name, results in sorted(self.results.items()):
            if any(result.context.has_other_sizes and result.record.has_failed for result in results):
                for fault in verdicts.line_for(name, results, ()).faults_at_other_sizes:
                    yield f"{name} has a fault only at other sizes, which may not have been promised: {fault.cause}"


def _call_lines(subject: str, result: Result) -> Iterator[str]:
    record, (_, _, number, layer, _) = result
    yield f"{subject} is call {number}, to {record.implementation}, in {layer}:"
    yield f"  {headline(record.verdict)}"
    yield f"  reproduce: {record.reproduce}"
