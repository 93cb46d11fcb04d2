"""What a run ends with: its faults, its table and its exit status. They come from reports, so hold under xdist."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pytest

from kernelgate.model.errors import BAD_SPEC, BAD_USAGE, NOTHING_JUDGED, counted, printable, told_from
from kernelgate.model.records import Record
from kernelgate.model.verdict import Timing, duration
from kernelgate.plugin.items import Run
from kernelgate.report import check_calls, groups, properties
from kernelgate.report.coverage import Coverage, Promise, Tally, Trial

_COUNTS = ("passed", "failed", "error", "refused", "skipped", "waived")


@dataclass
class _Row:
    counts: Counter[str] = field(default_factory=Counter)
    margin: float | None = None
    not_run: dict[str, str] = field(default_factory=dict)


class Summary:
    def __init__(self, config: pytest.Config, run: Run) -> None:
        self.config, self.run = config, run
        self.rows: defaultdict[tuple[str, ...], _Row] = defaultdict(_Row)
        self.failed: dict[Record, pytest.TestReport] = {}
        self.passed: list[str] = []  # ids
        self.other_tests_passed = False  # of the suite that kernelgate is a guest in
        self.was_rerun = False
        self.device_types: set[str] = set()
        self.timings: dict[tuple[str, str], Timing] = {}
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)  # for each implementation
        self.reported: Counter[str] = Counter()  # likewise, its cases that have ended
        self.skips: Counter[str] = Counter()
        self.not_run: defaultdict[str, dict[str, None]] = defaultdict(dict)  # reason -> checks
        self.backward: dict[str, None] = {}  # notes on implementations that promise less of it

    @property
    def judged(self) -> bool:
        return any(evidence in ("hardware", "emulated") for *_, evidence in self.rows)

    @property
    def proved_nothing(self) -> bool:
        return not self.judged and not self.other_tests_passed

    @property
    def untimed(self) -> bool:
        return self.run.options.settings.bench and not self.timings

    @cached_property
    def coverages(self) -> dict[str, Coverage]:
        """Once the run has ended."""
        promises, trials = self.run.promises, self.run.trials
        return {name: Coverage(Promise(*promises[name]), trials[name]) for name in self.reported if name in promises}

    def unproved(self) -> list[str]:
        """Only for implementations that ran whole: a part of a spec may rightly judge little or nothing."""
        return [
            f"{name}: {problem}"
            for name, (selected, absent) in self.run.whole.items()
            if name in self.coverages and self.reported[name] >= selected
            for problem in (*self.tallies[name].problems(absent), self.coverages[name].problem)
            if problem
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("refused", "r", "REFUSED") if hasattr(report, "is_refusal") else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (report.when != "call" and report.passed) or hasattr(self.config, "workerinput"):
            return
        if "report_version" not in (found := dict(report.user_properties)) or check_calls.FIRST in found:
            self.other_tests_passed |= report.passed
            return
        record = properties.decode(found)
        outcome: str = "error" if report.failed and report.when != "call" else report.outcome
        if outcome == "rerun":  # pytest-rerunfailures gives a failure this name. A kernel that was wrong once is wrong
            outcome, self.was_rerun = "failed", True
        elif report.failed:
            self.failed[record] = report
        elif hasattr(report, "wasxfail"):
            outcome = "waived"
        elif record.outcome == "rejected":
            outcome, vars(report)["is_refusal"] = "refused", True
        elif report.passed:
            self.passed.append(record.id)
        elif isinstance(report.longrepr, tuple):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            self.skips[f"{record.implementation}, {reason}" if record.verdict.left_out else reason] += 1
        if introduction := vars(report).pop("introduction", None):
            self.run.learn(record.implementation, *introduction)
        if trial := vars(report).pop("trial", None):
            self.run.trials[record.implementation].append(Trial(*trial))
        if error := getattr(report, "spec_error", None):
            self.run.spec_errors.append(error)
        self._count(record, outcome)

    def _count(self, record: Record, outcome: str) -> None:
        name, verdict = record.implementation, record.verdict
        row = self.rows[*name.split("/"), verdict.device, verdict.evidence]
        row.counts[outcome] += 1
        row.not_run |= verdict.not_run
        if verdict.margin is not None:
            row.margin = max(row.margin or 0, verdict.margin)
        self.tallies[name].add(verdict)
        self.reported[name] += 1
        self.device_types.add(record.device_type)
        if verdict.timing:
            self.timings[record.id, verdict.device] = verdict.timing
        for check, reason in verdict.not_run.items():
            self.not_run[reason][check] = None
        if record.backward not in ("", "deterministic"):
            self.backward[f"{name}: its backward pass is {record.backward}"] = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if state := getattr(node, "workeroutput", {}).get("kernelgate"):
            errors, self.run.complaints, self.run.nothing_matched, self.run.warnings = state
            self.run.spec_errors += errors

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        run = self.run
        _drop_unfinished(self.config)
        if hasattr(self.config, "workeroutput"):
            state = (run.spec_errors, run.complaints, run.nothing_matched, run.warnings)
            self.config.workeroutput["kernelgate"] = state
        elif session.exitstatus == pytest.ExitCode.INTERNAL_ERROR:
            pass
        elif run.spec_errors:
            session.exitstatus = BAD_SPEC
        elif session.exitstatus == 2 and 0 < (self.config.option.maxfail or 0) <= session.testsfailed:
            session.exitstatus = 1  # xdist calls stopping for -x an interruption
        elif run.complaints and session.exitstatus in (0, 5):
            session.exitstatus = NOTHING_JUDGED if run.nothing_matched else BAD_USAGE
        elif session.exitstatus == 0 and (self.was_rerun or self.unproved()):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus == 0 and self.rows and (self.proved_nothing or self.untimed):
            session.exitstatus = NOTHING_JUDGED

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_fold_failures(self, terminalreporter: Any) -> Generator[None]:
        """Unless -v is given, pytest lists only the smallest case of each fault. Its counts and JUnit have them all."""
        found = groups.by_fault(self.failed, self.passed)
        hidden = {id(self.failed[record]) for group in found for record in group.records[1:]}
        stats = terminalreporter.stats
        whole = {kind: stats[kind] for kind in ("failed", "error") if kind in stats}
        if terminalreporter.verbosity < 1:
            stats |= {kind: [report for report in every if id(report) not in hidden] for kind, every in whole.items()}
        try:
            yield
        finally:
            stats |= whole
        if hidden and not self.config.pluginmanager.has_plugin("kernelgate.plugin.explore"):
            terminalreporter.section(f"{counted(len(found), 'distinct fault')}; -v lists every case")
            for line in groups.lines(found):
                terminalreporter.write_line(line)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        notes = [f"not run: {', '.join(checks)} ({reason})" for reason, checks in self.not_run.items()]
        notes += self.backward
        notes += [f"skipped {count}: {reason}" for reason, count in self.skips.items()]
        if any(evidence == "emulated" for *_, evidence in self.rows):
            notes.append("Emulated results test a kernel's logic on the CPU. They are no evidence for a device.")
        if self.rows and not self.judged:
            consequence = ", so this run is not a pass" if self.proved_nothing else ""
            notes.append(f"No kernel's answer was judged{consequence}.")
        if self.rows and self.untimed:
            notes.append("Nothing was timed: a case must pass on its own device, and emulation has no useful time.")
        if self.rows:
            unmet = [name for name in self.run.options.settings.require if name not in self.device_types]
            notes += [f"--require {name} applied to nothing: no selected case is for that device." for name in unmet]
        # One mistake in a spec can show in every case.
        errors = {error.partition(" (in case ")[0]: error for error in reversed(self.run.spec_errors)}
        problems = [*reversed(errors.values()), *self.run.complaints]
        problems += [f"FAILED {printable(line)}" for line in self.unproved()]
        if self.was_rerun:
            problems.append("FAILED: a case failed and was run again. A later pass does not outweigh a failure.")
        warnings = [f"warning: {printable(line)}" for line in dict.fromkeys(self.run.warnings)]
        if self.rows or problems or warnings:
            terminalreporter.section("kernelgate")
            for line in [*_table(self.rows), *self._proved(), *notes]:
                terminalreporter.write_line(line)
            for line in warnings:
                terminalreporter.write_line(line, yellow=True)
            for line in problems:
                terminalreporter.write_line(line, red=True)
        if self.timings:
            terminalreporter.section("times")
            for line in _times(self.timings):
                terminalreporter.write_line(line)

    def _proved(self) -> Iterator[str]:
        for name, coverage in self.coverages.items():
            if lines := coverage.lines():
                yield printable(f"{name}: {lines[0]}")
                yield from (printable(f"  {line}") for line in lines[1:])


def _drop_unfinished(config: pytest.Config) -> None:
    """pytest writes a test that was cut short as a testcase with no name, which readers reject or count as a pass."""
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(entries := getattr(plugin, "node_reporters_ordered", None), list):
            entries[:] = [entry for entry in entries if "name" in entry.to_xml().attrib]


def _table(rows: Mapping[tuple[str, ...], _Row]) -> list[str]:
    """Plain columns that never wrap, so that a CI log can be searched."""
    lines: list[tuple[str, ...]] = [
        ("spec", "implementation", "device", "evidence", *_COUNTS, "worst margin", "checks not run")
    ]
    for key, row in sorted(rows.items()):
        margin = "-" if row.margin is None else told_from(row.margin)
        lines.append((*key, *(str(row.counts[name]) for name in _COUNTS), margin, ", ".join(row.not_run) or "-"))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = "<<<<>>>>>>><"
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, sides, widths, strict=True)).rstrip()
        for line in (lines if rows else ())
    ]


def _times(timings: Mapping[tuple[str, str], Timing]) -> Iterator[str]:
    """For `bench`, from times by case id and device. Cases of one grid and axes stand together, whatever their spec."""
    alike: defaultdict[str, dict[str, Timing]] = defaultdict(dict)
    for (identifier, device), timing in timings.items():
        spec, implementation, rest = identifier.split("/", 2)
        alike[f"{rest} on {device}"][f"{spec}/{implementation}"] = timing
    width = max(len(name) for group in alike.values() for name in group)
    yield f"  {'':{width}}  {'time':>9}  {'spread':>6}  {'GB/s':>8}  {'of the copy rate':>20}  time / best"
    for title, group in alike.items():
        yield title
        best = min(timing.seconds for timing in group.values())
        for name, (seconds, spread, size, copy_rate) in group.items():
            share = f"{size / seconds / copy_rate:.0%} of {copy_rate / 1e9:,.0f} GB/s"
            cells = f"{duration(seconds):>9}  {spread:6.1%}  {size / seconds / 1e9:8,.1f}  {share:>20}"
            yield f"  {name:{width}}  {cells}  {seconds / best:11.2f}"
