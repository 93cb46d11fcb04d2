"""The plugin behind `kernelgate explore`. In place of running the collected cases, it searches, and reports each case
that it judges as a test. So options, JUnit and exit statuses are those of `run`.
"""

import math
import shlex
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pytest

from kernelgate.cases.expansion import Case
from kernelgate.cases.sampling import Dice
from kernelgate.model.errors import SpecError, UsageError, counted, printable, shown
from kernelgate.plugin import flags
from kernelgate.plugin.items import RUN, CaseItem
from kernelgate.report.coverage import DECLINED, Trial, by_implementation, missing_outputs
from kernelgate.search.explore import saved_spec, summary
from kernelgate.search.explore.causes import Cause, Grouper
from kernelgate.search.explore.search import Findings, Search, Stop
from kernelgate.spec import validation
from kernelgate.spec.loading import Spec
from kernelgate.worker.runner import Result

_IS_VERBOSE = pytest.StashKey[bool]()
_SECONDS, _SECONDS_ON_A_CPU = 60.0, 5.0
_LEAST_TO_SHRINK = 10.0  # seconds
_BETWEEN_LINES = 2.0  # seconds, of progress
FLAGS: dict[str, flags.Flag] = {
    "time": (
        f"search each implementation for this long (default {_SECONDS:g}, or {_SECONDS_ON_A_CPU:g} for a CPU kernel)",
        {"type": float, "metavar": "SECONDS"},
    ),
    "save": ("write a spec that repeats what was found, with no search", {"metavar": "FILE"}),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("explore", "kernelgate explore")
    for name, (text, attributes) in FLAGS.items():
        group.addoption(f"--{name}", help=text, **attributes)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Any:
    """A search has one worker, and says itself what failed: pytest would print every failure of one cause."""
    config.stash[_IS_VERBOSE] = config.option.verbose > 0
    vars(config.option).update(numprocesses=0, tbstyle="no", reportchars="N", verbose=min(config.option.verbose, 0))
    return (yield)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if (seconds := config.getoption("time")) is not None and not 0 < seconds < math.inf:
        raise pytest.UsageError(f"--time takes a positive number of seconds, not {seconds:g}")
    config.pluginmanager.register(Exploration(config), "kernelgate-exploration")


class Exploration:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.run = config, config.stash[RUN]
        self.run.options = replace(self.run.options, settings=replace(self.run.options.settings, trace=True))
        self.run.cases_of = self._cases_of
        self.searches: list[tuple[Findings, Sequence[Cause]]] = []
        self.sections: dict[str, list[str]] = {}
        self.target = (config.invocation_params.dir / name).resolve() if (name := config.getoption("save")) else None
        self.saved = ""
        self._started = self._last_line = 0.0
        self._deadline = math.inf

    def _cases_of(self, spec: Spec) -> list[Case]:
        cases = self.run.options.selection.cases_of(spec)
        if spec.domain:
            validation.validate_domain(spec)
        return cases

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, tuple[str, str, str]]:
        """No dot for each case."""
        category, letter, word = yield
        return (
            (category, "", "")
            if report.when == "call" and not hasattr(report, "wasxfail")
            else (category, letter, word)
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed or self.config.option.collectonly:
            return None
        items = {
            (item.case.spec, item.case.implementation): item for item in session.items if isinstance(item, CaseItem)
        }
        try:
            self._check_target({spec for spec, _ in items})
            try:
                for item in items.values():
                    if not session.shouldfail:
                        self._explore(item)
            finally:
                self._save()
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        return True

    def _check_target(self, specs: set[Spec]) -> None:
        if self.target and len(specs) > 1:
            raise UsageError(f"--save writes a spec that extends one other, but {len(specs)} are being explored")
        for spec in specs if self.target else ():
            assert self.target
            saved_spec.check_target(self.target, spec)

    def _explore(self, item: CaseItem) -> None:
        """`item` is any case of the implementation."""
        options, name = self.run.options, f"{item.case.spec.name}/{item.case.implementation}"
        listed = by_implementation(self.run.cases)[name]
        with suppress(SpecError):  # the case whose `when` is broken reports it
            self.run.whole[name] = 1, missing_outputs(listed)
        seconds = self.config.getoption("time") or (_SECONDS_ON_A_CPU if item.case.device == "cpu" else _SECONDS)
        dice = Dice(f"{options.settings.seed} {options.selection.shard}")
        search = Search(
            listed,
            self.run.runner,
            dice,
            report=lambda result: self._report(item, result),
            check_in=lambda: self._check_in(name, search.findings, item.session),
        )
        self._started = self._last_line = time.monotonic()
        self._say(f"{name}: exploring for {seconds:g} s")
        was_interrupted = False
        try:
            self._search(search, seconds)
        except KeyboardInterrupt:
            was_interrupted = True
        if any(result.verdict.failures for result in search.findings.results.values()) and not was_interrupted:
            self._say(f"{name}: grouping and shrinking the failures")
        grouper = Grouper(search, 0 if was_interrupted else max(seconds, _LEAST_TO_SHRINK))
        causes = grouper.causes()
        if item.case.spec.domain:
            self.run.trials[name] += [Trial(case.axes, DECLINED) for case in search.findings.without_an_answer]
        self.searches.append((search.findings, causes))
        self.run.shrunk_failures = [cause.smallest for _, found in self.searches for cause in found]
        title = f"{name}: {summary.progress(search.findings)}, in {time.monotonic() - self._started:.0f} s"
        self.sections[title] = list(
            summary.lines(search.findings, causes, item.command, self.config.stash[_IS_VERBOSE])
        )
        if was_interrupted or grouper.was_interrupted:
            raise KeyboardInterrupt

    def _search(self, search: Search, seconds: float) -> None:
        """Importing and the first case come before the clock starts, and large cases after it has run out."""
        self._deadline = math.inf
        with suppress(Stop):
            if not search.open():
                return
            self._deadline = time.monotonic() + seconds
            with suppress(Stop):
                search.run()
            if not search.findings.has_tried_experts:
                search.findings.notes.append("It ended before every corner, layout and kind of values had been tried.")
            self._deadline = math.inf
            if self.run.options.selection.large:
                search.run_large()

    def _check_in(self, name: str, findings: Findings, session: pytest.Session) -> None:
        now = time.monotonic()
        if now > self._deadline or session.shouldfail:
            raise Stop
        if now - self._last_line > max(_BETWEEN_LINES, (now - self._started) / 10):
            self._last_line = now
            self._say(f"{name}: {now - self._started:.0f} s, {summary.progress(findings)}")

    def _report(self, sibling: CaseItem, result: Result) -> None:
        assert isinstance(sibling.parent, pytest.Collector)
        item = CaseItem.of(sibling.parent, result.case)
        item.result = result
        self.config.hook.pytest_runtest_protocol(item=item, nextitem=None)

    def _say(self, line: str) -> None:
        if reporter := self.config.pluginmanager.get_plugin("terminalreporter"):
            reporter.showfspath = False  # or pytest would name the spec again after each of these lines
            reporter.write_line(printable(line))
            reporter.flush()

    def _save(self) -> None:
        if self.target and any(findings.paths or causes for findings, causes in self.searches):
            count = saved_spec.save(self.target, self.searches, flags.values(self.config).kernel_option)
            self.saved = f"Saved {counted(count)}. Gate on them with: kernelgate run {shlex.quote(shown(self.target))}"
        elif self.target:
            self.saved = f"Nothing was judged, so {shown(self.target)} was not written."

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for title, lines in self.sections.items():
            terminalreporter.section(printable(title))
            for line in lines:
                terminalreporter.write_line(printable(line))
        if self.saved:
            terminalreporter.write_line(printable(self.saved))
