"""Compile the Triton builds of a run's later cases, on every core, while the earlier ones are judged.

One more worker calls the kernel on each of those cases with Triton's launches turned off, and forks a compiler for the
builds that it finds. All that it leaves is Triton's cache, and nobody reads its verdicts.
"""

import itertools
import os
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from kernelgate.cases.expansion import Case
from kernelgate.model.errors import SpecError, counted, printable
from kernelgate.model.findings import implementation_of
from kernelgate.model.verdict import WAITING_FOR_A_CORE, Mode, Settings
from kernelgate.spec.plans import Plan
from kernelgate.worker.launcher import Launcher
from kernelgate.worker.processes import kill_group
from kernelgate.worker.protocol import Request
from kernelgate.worker.supervisor import Supervisor, needs_all_memory
from kernelgate.worker.worker import Worker

_LEAST_CASES, _MOST_CASES = 3, 2000
_BETWEEN_LINES, _GRACE = 5.0, 10.0  # seconds


class Lookout:
    """Sends out a scout for an implementation once one of its cases has had to compile something."""

    def __init__(self, supervisor: Supervisor, selected: Sequence[Case], terminal: TextIO) -> None:
        self._supervisor, self._selected, self._terminal = supervisor, selected, terminal
        self._case: Case | None = None  # the one that is being judged
        self._scouted: set[str] = set()
        self._scout: Scout | None = None
        # Every xdist worker has all the cases, so one scout does for them all. Timing needs an idle host.
        settings = supervisor.settings
        if settings.compiles_ahead and not settings.bench and os.environ.get("PYTEST_XDIST_WORKER", "gw0") == "gw0":
            supervisor.on_compiling = self._send

    def before(self, case: Case) -> None:
        if self._scout and (self._scout.implementation != implementation_of(case.id) or not _small_plans([case])):
            self._scouted.discard(self._scout.implementation)
            self.stop()
        self._case = case

    def stop(self) -> None:
        if self._scout:
            self._scout.stop()
        self._scout = None

    def _send(self) -> None:
        if (
            not (case := self._case)
            or (name := implementation_of(case.id)) in self._scouted
            or not _small_plans([case])
        ):
            return
        self._scouted.add(name)
        later = itertools.dropwhile(lambda other: other is not case, self._selected)
        own = (other for other in later if implementation_of(other.id) == name)
        if len(plans := _small_plans(itertools.islice(own, 1, _MOST_CASES))) >= _LEAST_CASES:
            self._scout = Scout(self._supervisor.launcher, plans, self._supervisor.settings, self._terminal)


def _small_plans(cases: Iterable[Case]) -> list[Plan]:
    """A large case needs all of the device's memory, and so no scout."""
    plans = []
    for case in cases:
        with suppress(SpecError):
            plans.append(replace(case.plan(), rank=case.rank))
    return [plan for plan in plans if not needs_all_memory(plan)]


class Scout:
    def __init__(self, launcher: Launcher, plans: Sequence[Plan], settings: Settings, terminal: TextIO) -> None:
        """The plans are of one implementation, in the order in which they will be judged."""
        self._worker, self._plans, self._settings, self._terminal = Worker(launcher), plans, settings, terminal
        self.implementation, self._is_stopped = implementation_of(plans[0].id), False
        self._thread = threading.Thread(
            target=self._run, args=[str(Path.cwd())], name="kernelgate's scout", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        """It may finish an import or a call. One that is cut short can leave a lock, as torch's extensions do."""
        self._is_stopped, worker, deadline = True, self._worker, time.monotonic() + _GRACE
        while self._thread.is_alive():
            may_be_cut_short = worker.stage.label == WAITING_FOR_A_CORE or time.monotonic() > deadline
            if may_be_cut_short and worker.is_alive and worker.pid:
                kill_group(worker.pid)
            self._thread.join(0.05)

    def _run(self, folder: str) -> None:
        """It ends at once if the device has no room for it, and at the first case that ends its worker."""
        worker, plans, builds, last_line = self._worker, self._plans, 0, time.monotonic()
        steps = [(plans[0], Mode.PREPARE), *((plan, Mode.COMPILE) for plan in plans), (plans[0], Mode.FINISH)]
        try:
            for done, (plan, mode) in enumerate(steps):
                if self._is_stopped or not worker.is_alive:
                    return
                worker.send(Request(plan, self._settings, mode, folder))
                builds += worker.answer().verdict.builds
                if builds and time.monotonic() - last_line > _BETWEEN_LINES and not self._is_stopped:
                    cases = f"{min(done, len(plans)):,} of {counted(len(plans))}"
                    self._say(f"compiling ahead: {counted(builds, 'build')} for {cases}")
                    last_line = time.monotonic()
        finally:
            worker.stop()

    def _say(self, words: str) -> None:
        with suppress(OSError, ValueError):  # the stream may be closed
            self._terminal.write(printable(f"\nkernelgate: {self.implementation}: {words}\n"))
            self._terminal.flush()
