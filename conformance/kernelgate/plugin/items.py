"""A collector for each spec, and an item for each case."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import Roster
from kernelgate.model.errors import SpecError, UsageError, printable
from kernelgate.model.findings import Finding
from kernelgate.model.narrator import narrating
from kernelgate.model.verdict import Verdict
from kernelgate.plugin import flags
from kernelgate.plugin.options import Options
from kernelgate.report import coverage, failures, properties
from kernelgate.report.coverage import Promise, Trial
from kernelgate.report.verdicts import Context
from kernelgate.spec import lookup
from kernelgate.spec.loading import Spec
from kernelgate.worker import head_start
from kernelgate.worker.runner import Result, Runner
from kernelgate.worker.scout import Lookout
from kernelgate.worker.supervisor import Supervisor

_SKIPPING = ("skip", "skipif", "xfail")


class Run:
    """The plugin's state in one pytest process."""

    def __init__(self, options: Options, is_first_process: bool) -> None:
        self.options, self.is_patient = options, not is_first_process
        self.cases_of = options.selection.cases_of
        self.cases: list[Case] = []
        self.selected: list[Case] = []  # in the order in which they run
        self.spec_errors: list[str] = []
        self.complaints: list[str] = []  # about the command line
        self.nothing_matched = False
        self.warnings: list[str] = []
        self.roster = Roster(options.candidate, warnings=self.warnings)
        # For each implementation of which every small case is selected: how many cases are, and its absent outputs.
        self.whole: dict[str, tuple[int, dict[str, str]]] = {}
        self.promises: dict[str, tuple[Any, ...]] = {}  # of each implementation, as xdist can send a Promise
        self.trials: defaultdict[str, list[Trial]] = defaultdict(list)  # likewise, those not yet counted
        self._introduced: set[str] = set()
        self.next_case: Case | None = None
        self.shrunk_failures: list[Result] | None = None  # from `explore`: one for each cause
        # pytest captures standard error while a case runs. This copy still reaches the terminal, even from xdist.
        self.terminal = os.fdopen(os.dup(2), "w", errors="backslashreplace")

    def specs_named(self, name: str, folder: Path) -> Iterator[tuple[str, Spec | Exception]]:
        """Those that have a kernel to run, and that were not named before."""
        try:
            paths = lookup.find(name, folder)
        except UsageError as error:
            yield Path(name).name, error
            return
        for path in paths:
            try:
                if spec := self.roster.admit(path, is_named=len(paths) == 1):
                    yield path.stem, spec
            except (UsageError, SpecError) as error:
                yield path.stem, error

    def note_selected(self, in_order: list[Case]) -> None:
        self.selected, selected = in_order, set(in_order)
        for name, cases in coverage.by_implementation(self.cases).items():
            self.promises[name] = tuple(Promise.of(cases[0]))
            if all(case in selected or case.large for case in cases):
                with contextlib.suppress(SpecError):  # the case whose `when` is broken reports it
                    self.whole[name] = sum(case in selected for case in cases), coverage.missing_outputs(cases)

    def introduction(self, name: str) -> tuple[Any, ...] | None:
        """What xdist's controller must know of an implementation, once. A worker that is interrupted sends no more."""
        if name in self._introduced:
            return None
        self._introduced.add(name)
        return self.promises.get(name), self.whole.get(name)

    def learn(self, name: str, promise: tuple[Any, ...] | None, whole: tuple[int, dict[str, str]] | None) -> None:
        if promise:
            self.promises[name] = promise
        if whole:
            self.whole[name] = whole

    @cached_property
    def runner(self) -> Runner:
        settings = self.options.settings
        needs_the_device_alone = settings.bench or self.options.selection.large
        return Runner(Supervisor(settings, keeps_a_spare=not needs_the_device_alone), self.terminal, self.is_patient)

    @cached_property
    def lookout(self) -> Lookout:
        return Lookout(self.runner.supervisor, self.selected, self.terminal)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> None:
        """A marker may skip the next case. And a time is better taken while pytest is idle."""
        is_plain = isinstance(nextitem, CaseItem) and not any(m.name in _SKIPPING for m in nextitem.iter_markers())
        self.next_case = getattr(nextitem, "case", None) if is_plain and not self.options.settings.bench else None

    def judge(self, case: Case) -> Result:
        """The worker runs the next case while pytest reports this one, unless this one's failure may end the run."""
        if upcoming := self.next_case:
            if self.options.manifests:
                self.options.manifests.take(upcoming)
            self.runner.plan_ahead(upcoming)
        self.lookout.before(case)
        result = self.runner.judge_its_shape(case)
        if upcoming and not (result.verdict.findings or result.verdict.error):
            self.runner.send_ahead(upcoming)
        return result

    def close(self) -> None:
        head_start.abandon()
        if "lookout" in vars(self):
            self.lookout.stop()
        if "runner" in vars(self):
            self.runner.supervisor.close()
        self.terminal.close()


RUN = pytest.StashKey[Run]()


class SpecCollector(pytest.Collector):
    def __init__(self, *, source: Spec | Exception, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source = source

    @classmethod
    def of(cls, parent: pytest.Collector, names: Iterable[str], folder: Path) -> list["SpecCollector"]:
        """A collector for each spec that these names stand for, or for the error in finding or reading it."""
        found = [item for name in names for item in parent.config.stash[RUN].specs_named(name, folder)]
        prefix = f"{parent.nodeid}::" if isinstance(parent, pytest.Module | pytest.Class) else ""
        return [cls.from_parent(parent, name=name, nodeid=prefix + name, source=source) for name, source in found]

    def collect(self) -> Iterator["CaseItem"]:
        run = self.config.stash[RUN]
        if not self.config.option.collectonly:
            head_start.begin()
        try:
            if isinstance(self.source, Exception):
                raise self.source
            with narrating(f"listing the cases of {self.name}", stream=run.terminal, is_patient=run.is_patient):
                cases = run.cases_of(self.source)
        except (UsageError, SpecError) as error:
            run.spec_errors.append(str(error))
            raise self.CollectError(str(error)) from None
        run.cases += cases
        run.warnings += self.source.warnings
        return (CaseItem.of(self, case) for case in cases)


class _Unsuccessful(Exception):
    """Its text is the whole report."""


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case = case
        self.verdict: Verdict | None = None
        self.result: Result | None = None  # `explore` sets it, having run the case already

    @classmethod
    def of(cls, parent: pytest.Collector, case: Case) -> "CaseItem":
        return cls.from_parent(parent, name=case.id.replace("::", ":"), case=case)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def runtest(self) -> None:
        run = self.config.stash[RUN]
        if run.options.manifests:  # before the kernel is imported, so that a later edit shows
            run.options.manifests.take(self.case)
        plan = None
        try:
            plan = self.case.plan()
        except SpecError as error:
            result = Result(self.case, Verdict(error=str(error), bad_spec=True))
        else:
            result = self.result = self.result or run.judge(self.case)
        self.verdict = verdict = _settled(result.verdict, self.case.device, run.options.settings.require)
        command = self.command(result) if verdict.failures or verdict.error else ""
        self.user_properties = [*properties.encode(run.options.record(self.case, plan, verdict, command))]
        if command:
            raise _Unsuccessful(failures.failure(verdict, command, result.case.axes))
        if verdict.printed:
            self.add_report_section("call", "stdout", printable(verdict.printed))
        if verdict.skip:
            pytest.skip(failures.capped(printable(verdict.skip)))
        if verdict.evidence == "rejected" and plan and not plan.must_refuse:  # a dashboard must not count it as a pass
            pytest.skip(failures.capped(printable(f"refused: {verdict.refusal}")))

    def command(self, result: Result) -> str:
        module = self.getparent(pytest.Module)
        has_pins = not result.after and not {"accuracy", "configs", "run"}.isdisjoint(result.verdict.failures)
        pins = result.verdict.config if has_pins else ()
        return flags.reproduction([*result.after, result.case], self.config, module.path if module else None, pins)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if isinstance(excinfo.value, _Unsuccessful) else super().repr_failure(excinfo)

    def complete(self, report: pytest.TestReport) -> None:
        """Make the report say what the verdict does."""
        verdict, self.verdict, self.result = self.verdict, None, None
        if verdict and verdict.error and not verdict.failures:
            report.when = "setup"  # to pytest and to JUnit, that is an error and no failure
        run = self.config.stash[RUN]
        policy = run.options.policy
        failures = verdict.failures if verdict and not verdict.error else {}
        if policy and verdict and failures and (reason := policy.excuse(self.case.id, failures, verdict.device)):
            report.outcome, report.wasxfail = "skipped", printable(f"waived: {reason}\n{report.longrepr}")
        if verdict:
            vars(report)["trial"] = tuple(Trial.of(self.case, verdict))
            vars(report)["context"] = tuple(Context.of(self.case, verdict))
            vars(report)["introduction"] = run.introduction(f"{self.case.spec.name}/{self.case.implementation}")
        if verdict and verdict.bad_spec:
            vars(report)["spec_error"] = verdict.error
        if verdict and report.skipped and isinstance(report.longrepr, tuple):
            report.longrepr = (str(self.case.spec.path), 1, report.longrepr[2])


def _settled(verdict: Verdict, device: str, require: tuple[str, ...]) -> Verdict:
    """Apply --require, and take back the evidence of a case that did not finish."""
    if verdict.failures:
        return replace(verdict, skip=None)
    if (
        device in require
        and (verdict.skip or verdict.evidence == "emulated")
        and not (verdict.error or verdict.left_out)
    ):
        message = f"--require {device}, but {verdict.skip or 'the kernel was emulated'}"
        evidence = "none" if verdict.skip else verdict.evidence
        return replace(
            verdict, skip=None, evidence=evidence, findings=(Finding("run", "device_required", None, message),)
        )
    return replace(verdict, evidence="none", checks=(), judged={}) if verdict.skip or verdict.error else verdict
