"""The verdict of a case as it grows. It is sent to the supervisor on the way, since the process may die at any call."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import Tensor

from kernelgate.model.findings import Finding
from kernelgate.model.verdict import Stage, Verdict

Report = Callable[[Stage | Verdict], None]


class Journal:
    def __init__(self, report: Report | None = None) -> None:
        self.verdict = Verdict()
        self.later_outputs: Mapping[str, Tensor] | None = None  # from the latest finding that came with any
        self._report = report or (lambda _: None)
        self._sent = self.verdict
        self._stage: Stage | None = None
        self._checks_at_stake: tuple[str, ...] = ("run",)

    def update(self, **changes: Any) -> None:
        self.verdict = replace(self.verdict, **changes)

    def add(self, finding: Finding) -> None:
        self.later_outputs = finding.outputs or self.later_outputs
        self.verdict = self.verdict.with_finding(replace(finding, outputs=None))
        self._send_verdict()

    def note_ran(self, check: str) -> None:
        self.verdict = self.verdict.with_check(check)

    def note_not_run(self, check: str, reason: str) -> None:
        """A check that has found something has run, however it ended."""
        if check not in self.verdict.checks:
            self.update(not_run=self.verdict.not_run | {check: reason})

    @contextmanager
    def at_stake(self, *checks: str) -> Iterator[None]:
        """Inside, these are the checks that fail if the kernel crashes or hangs."""
        outer, self._checks_at_stake = self._checks_at_stake, checks
        try:
            yield
        finally:
            self._checks_at_stake = outer

    def engine_stage(self, label: str, limit: float | None = None) -> None:
        """Begin a step in which a crash or a hang is an error, and no failure of the kernel."""
        self._begin(Stage(label, (), limit))

    def kernel_stage(self, label: str, limit: float | None = None) -> None:
        self._begin(Stage(label, self._checks_at_stake, limit))

    @contextmanager
    def aside(self, label: str) -> Iterator[None]:
        """A step of the engine's own in the midst of another stage, whose clock then starts again."""
        outer = self._stage
        self.engine_stage(label)
        try:
            yield
        finally:
            if outer:
                self._begin(outer)

    def stage_label(self) -> str:
        return self._stage.label if self._stage else ""

    def restart_clock(self) -> None:
        """For a stage that runs the oracle many times: each run gets the whole time limit."""
        if self._stage:
            self._begin(self._stage)

    def _begin(self, stage: Stage) -> None:
        self._send_verdict()
        self._stage = stage
        self._report(stage)

    def _send_verdict(self) -> None:
        if self._sent is not self.verdict:
            self._sent = self.verdict
            self._report(self.verdict)
