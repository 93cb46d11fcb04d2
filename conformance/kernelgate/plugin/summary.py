"""The closing table and the exit status. Both come from reports alone, so they hold under xdist."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pytest

from kernelgate.model.errors import BAD_SPEC, BAD_USAGE, NOTHING_JUDGED, printable
from kernelgate.model.verdict import Timing
from kernelgate.plugin import timings
from kernelgate.plugin.interrupts import drop_unfinished
from kernelgate.plugin.items import Run
from kernelgate.report.coverage import Coverage, Promise, Trial
from kernelgate.report.proof import Tally

_COUNTS = ("passed", "failed", "error", "refused", "skipped", "waived")


@dataclass
class _Row:
    counts: Counter[str] = field(default_factory=Counter)
    margin: float | None = None
    not_run: dict[str, None] = field(default_factory=dict)


def _is_refusal(report: pytest.TestReport) -> bool:
    is_call = getattr(report, "when", None) == "call"
    return is_call and not report.failed and ("evidence", "rejected") in map(tuple, report.user_properties)


class Summary:
    def __init__(self, config: pytest.Config, run: Run) -> None:
        self.config, self.run = config, run
        self.rows: defaultdict[tuple[str, ...], _Row] = defaultdict(_Row)
        self.other_tests_passed = False  # of the suite that kernelgate is a guest in
        self.was_rerun = False
        self.device_types: set[str] = set()
        self.timings: dict[tuple[str, str], Timing] = {}
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)  # for each implementation
        self.reported: Counter[str] = Counter()  # likewise, its cases that have ended
        self.coverages: dict[str, Coverage] = {}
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

    def unproved(self) -> list[str]:
        """Only for implementations that ran whole: a part of a spec may rightly judge little or nothing."""
        return [
            f"{name}: {problem}"
            for name, (selected, absent) in self.run.whole.items()
            if self.reported[name] >= selected
            for problem in (*self.tallies[name].problems(absent), self._coverage(name).problem)
            if problem
        ]

    def _coverage(self, name: str) -> Coverage:
        """Under xdist, the promises arrive when the workers end."""
        if name not in self.coverages:
            self.coverages[name] = Coverage(Promise(*self.run.promises[name]))
        for trial in self.run.trials.pop(name, ()):
            self.coverages[name].add(trial)
        return self.coverages[name]

    def _proved(self) -> Iterator[str]:
        for name in filter(self.run.promises.__contains__, self.reported):
            if lines := self._coverage(name).lines():
                yield printable(f"{name}: {lines[0]}")
                yield from (printable(f"  {line}") for line in lines[1:])

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("refused", "r", "REFUSED") if _is_refusal(report) else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        found = {name: str(value) for name, value in report.user_properties}
        if report.when != "call" and report.passed:
            return
        if "report_version" not in found:
            self.other_tests_passed |= report.passed
            return
        spec, implementation, _ = found["case"].split("/", 2)
        row = self.rows[spec, implementation, found["device"], found["evidence"]]
        outcome: str = "error" if report.failed and report.when != "call" else report.outcome
        # pytest-rerunfailures gives a failure another name. A kernel that was wrong once is wrong.
        outcome = "failed" if outcome == "rerun" else "refused" if _is_refusal(report) else outcome
        self.was_rerun |= str(report.outcome) == "rerun"
        row.counts["waived" if hasattr(report, "wasxfail") else outcome] += 1
        if not hasattr(self.config, "workerinput") and (trial := vars(report).pop("trial", None)):
            self.run.trials[f"{spec}/{implementation}"].append(Trial(*trial))
        self.tallies[f"{spec}/{implementation}"].add(found)
        self.reported[f"{spec}/{implementation}"] += 1
        if timing := Timing.of(found):
            self.timings[found["case"], found["device"]] = timing
        self.device_types.add(found["device_type"])
        if "margin" in found:
            row.margin = max(row.margin or 0, float(found["margin"]))
        for name, reason in found.items():
            if name.startswith("not_run."):
                check = name.removeprefix("not_run.")
                row.not_run[check] = self.not_run[reason][check] = None
        if found.get("backward", "deterministic") != "deterministic":
            self.backward[f"{'/'.join(found['case'].split('/')[:2])}: its backward pass is {found['backward']}"] = None
        if outcome == "skipped" and isinstance(report.longrepr, tuple):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            self.skips[f"{spec}/{implementation}, {reason}" if "left_out" in found else reason] += 1
        if error := getattr(report, "spec_error", None):
            self.run.spec_errors.append(error)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if state := getattr(node, "workeroutput", {}).get("kernelgate"):
            errors, self.run.complaints, self.run.nothing_matched, self.run.warnings, *known = state
            self.run.whole, self.run.promises = known
            self.run.spec_errors += errors

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        run = self.run
        drop_unfinished(self.config)
        if hasattr(self.config, "workeroutput"):
            state = (run.spec_errors, run.complaints, run.nothing_matched, run.warnings, run.whole, run.promises)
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
            for line in [*self._table(), *self._proved(), *notes]:
                terminalreporter.write_line(line)
            for line in warnings:
                terminalreporter.write_line(line, yellow=True)
            for line in problems:
                terminalreporter.write_line(line, red=True)
        if self.timings:
            terminalreporter.section("times")
            for line in timings.table(self.timings):
                terminalreporter.write_line(line)

    def _table(self) -> list[str]:
        """Plain columns that never wrap, so that a CI log can be searched."""
        lines: list[tuple[str, ...]] = [
            ("spec", "implementation", "device", "evidence", *_COUNTS, "worst margin", "checks not run")
        ]
        for key, row in sorted(self.rows.items()):
            margin = "-" if row.margin is None else f"{row.margin:.3g}"
            lines.append((*key, *(str(row.counts[name]) for name in _COUNTS), margin, ", ".join(row.not_run) or "-"))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = "<<<<>>>>>>><"
        return [
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, sides, widths, strict=True)).rstrip()
            for line in (lines if self.rows else ())
        ]
