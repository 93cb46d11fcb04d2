"""Run one case, from its plan to its verdict."""

import contextlib
import gc
import math
import os
import re
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernelgate.errors import OracleError, SpecError
from kernelgate.execution import binding, devices, memory, saving, shortage, state, timing
from kernelgate.execution.checks import CHECKS, Check, probe_fences
from kernelgate.execution.differences import changes
from kernelgate.execution.digests import digest
from kernelgate.execution.memory import Placement
from kernelgate.execution.outcomes import KernelRaised, NotRun, Skip, WrongForm
from kernelgate.execution.trial import Trial
from kernelgate.execution.turns import turn
from kernelgate.spec.plans import Plan
from kernelgate.toolchains.state import emulation
from kernelgate.verdict import KERNEL_MARK, SANITIZER_LAG, SKIPPED_BY_SPEC, Mode, Settings, Stage, Verdict

_PLACEMENTS = {Mode.LOCATE: Placement.ROOMY, Mode.SANITIZE: Placement.BARE}


class Runner:
    def __init__(self, plan: Plan, settings: Settings, mode: Mode, report: Callable[[Stage | Verdict], None]) -> None:
        """`report` gets each stage, and the verdict so far, in case the process does not live to return."""
        self.plan, self.settings, self.mode, self.report = plan, settings, mode, report
        self.verdict = Verdict()
        self.device = devices.device_of("cpu")
        self.trial: Trial | None = None
        self.held = contextlib.ExitStack()  # the turn on the device

    def run(self) -> Verdict:
        emulation.used, emulation.fault = False, None
        with state.applied():
            try:
                self._run()
            except KernelRaised as error:
                self._raised(error)
            except Skip as skip:
                self._update(skip=str(skip))
            except SpecError as error:
                self._update(error=str(error), bad_spec=True)
            except OracleError as error:
                self._update(error=str(error))
            except Exception as error:
                if shortage.is_out_of_memory(error):
                    self._update(skip=shortage.reason(error))
                else:
                    self._update(error=f"kernelgate could not judge this case:\n{traceback.format_exc()}")
                    self.device.needs_restart = True
        # Damage from before its check's turn, if the case ended early, or from the calls of a later check.
        for (check, _), messages in self.trial.damage.items() if self.trial else ():
            if check not in self.plan.skip_checks and messages[0] not in self.verdict.failures.get(check, ""):
                self.verdict = self.verdict.noting(check, "\n".join(messages))
        if emulation.used and self.verdict.evidence == "hardware":
            self._update(evidence="emulated")
        self._finish()
        return self.verdict

    def _update(self, **changes: Any) -> None:
        self.verdict = replace(self.verdict, **changes)
        self.report(self.verdict)

    def _run(self) -> None:
        self.trial = trial = self._prepare()
        if self.mode is Mode.SANITIZE:
            _call_for_sanitizer(trial)
            return
        reference = trial.reference
        if self.mode is Mode.SAVE:
            return
        if self.settings.dry_run:
            for name, expected in reference.expected.items():
                expected.check(reference.masks.get(name))
            raise Skip("dry run: the inputs, the oracle and the binding are fine; no kernel ran")
        try:
            outputs = trial.first.outputs
        except WrongForm as error:
            self.verdict = self.verdict.noting("run").noting("accuracy", str(error))
            self._update(margin=math.inf, not_run=dict.fromkeys(list(CHECKS)[1:], "its outputs have the wrong form"))
            return
        self._update(
            checks=("run",),
            digest=digest(outputs, reference.masks),
            error_maps={name: r.error_map for name, r in trial.comparisons.items() if r.error_map},
            margin=max(result.margin for result in trial.comparisons.values()),
            figures={name: r.figures | reference.figures.get(name, {}) for name, r in trial.comparisons.items()},
        )
        for name, check in CHECKS.items():
            self._check(name, check, trial)
        if self.verdict.failures and trial.wrong and not self.verdict.error_maps and not self.device.faulted:
            found = changes(trial.wrong, outputs, reference.masks)
            self._update(error_maps={name: str(mismatches.map()) for name, mismatches in found.items()})
        if self.mode is Mode.LOCATE and "bounds" not in self.verdict.failures and not self.device.broken:
            self._check("bounds", probe_fences, trial)
        if self.settings.bench and not (self.verdict.failures or emulation.used or self.verdict.evidence == "emulated"):
            self._time(trial)

    def _time(self, trial: Trial) -> None:
        try:
            measured, problem = timing.measure(trial)
        except WrongForm as error:
            measured, problem = None, str(error)
        except Exception as error:
            if not (isinstance(error, Skip) or shortage.is_out_of_memory(error)):
                raise
            self._update(not_run=self.verdict.not_run | {"timing": "too little memory"})  # the case has passed
            return
        if problem:
            self.verdict = self.verdict.noting("repeat", f"a timed call's result is wrong\n{problem}")
        self._update(timing=measured)

    def _prepare(self) -> Trial:
        plan, settings = self.plan, self.settings
        self.report(Stage("importing the kernel", kernel_to_blame=True))
        binding.import_requirements(plan)
        if not settings.dry_run:
            self.report(Stage("opening the device"))
            kind = devices.choose(plan, plan.device in settings.require)
            self._take_turn(kind)
            self.device = devices.device_of(kind)
            evidence = "hardware" if self.device.torch.type == plan.device else "emulated"
            self._update(device=self.device.model, evidence=evidence, versions=self.device.versions)
            self.device.require_capability(plan.min_capability)
            self.report(Stage("importing the kernel", kernel_to_blame=True))
        with self.device.stream_kept():
            kernel = binding.Kernel(plan)
        self.report(Stage("importing the oracle"))
        binding.refuse_unused(plan, kernel)
        if self.device.torch.type == "cpu":
            shortage.require_host_memory(plan)
        usual = Placement.ROOMY if "bounds" in plan.skip_checks else Placement.FENCED
        return Trial(plan, kernel, self.device, settings, self.report, _PLACEMENTS.get(self.mode, usual))

    def _take_turn(self, kind: str) -> None:
        alone = self.settings.bench or self.plan.large or shortage.declared_bytes(self.plan) > shortage.LARGE
        if alone or kind != "cpu":
            name = devices.identity(kind)
            self.report(Stage("waiting for its turn on the device", limit=math.inf))
            self.held.enter_context(turn(name, alone))
            self.report(Stage("opening the device"))

    def _check(self, name: str, check: Check, trial: Trial) -> None:
        try:
            if name in self.plan.skip_checks:
                raise NotRun(f"{SKIPPED_BY_SPEC}: {self.plan.skip_checks[name]}")
            if trial.abandoned or self.device.broken:
                raise NotRun("an earlier call failed")
            for message in check(trial):
                self.verdict = self.verdict.noting(name, message)
                self.report(self.verdict)
            self.verdict = self.verdict.noting(name)
        except NotRun as reason:
            self._update(not_run=self.verdict.not_run | {name: str(reason)})
        except WrongForm as error:
            trial.abandoned = name not in ("stream", "graph")
            self.verdict = self.verdict.noting("repeat" if trial.abandoned else name, f"in a later call, {error}")
        except KernelRaised as error:
            trial.abandoned = self._faulted() or not error.check
            for failed in filter(None, [error.check, trial.abandoned and "run"]):
                self.verdict = self.verdict.noting(str(failed), str(error))
        self.report(self.verdict)

    def _faulted(self) -> bool:
        with contextlib.suppress(RuntimeError):
            self.device.synchronize()
        return self.device.faulted or emulation.fault is not None

    def _raised(self, raised: KernelRaised) -> None:
        """The kernel gave no answer. That is a pass only as a refusal that the spec permits."""
        faulted, error = self._faulted(), raised.error
        texts = (str(error), f"{type(error).__name__}: {error}")
        permitted = any(re.search(pattern, text) for pattern in self.plan.rejections for text in texts)
        first = raised.may_be_refusal and not self.verdict.checks
        if permitted and first and isinstance(error, Exception) and not faulted:
            self._update(evidence="rejected", checks=("run",))
            return
        note = ""
        if self.plan.rejections:
            note = "\nThis is not the refusal that `may_reject` permits: " + " or ".join(self.plan.rejections)
        self.verdict = self.verdict.noting("run", f"{raised}{note}")

    def _finish(self) -> None:
        self.report(Stage("clearing up"))
        folder, wanted = self.settings.save_failures, self.verdict.failures or self.mode is Mode.SAVE
        if folder and wanted and self.trial and self.mode is not Mode.SANITIZE and not self.device.faulted:
            try:
                self._update(saved=str(saving.save(self.trial, folder)))
            except Exception as error:  # the verdict matters more than its attachment
                print(f"could not save the failure in {folder}: {error}")
        self.device.needs_restart |= self.device.broken or state.beyond_repair()
        if not self.device.needs_restart:
            self.trial = None
            if self.verdict.device != "none" and (
                self.verdict.skip or shortage.declared_bytes(self.plan) > shortage.LARGE
            ):
                self.device.last_graph = None
                gc.collect()
            memory.release()
            self.held.close()  # otherwise the turn ends with the process, and so does its hold on memory


def _call_for_sanitizer(trial: Trial) -> None:
    """One call, with nothing poisoned, since initcheck would count poison as written."""
    arena = trial.first_arena.twin()
    arena.load(trial.draw, trial.poison(), unset=True)
    trial.device.synchronize()
    time.sleep(SANITIZER_LAG)
    os.write(1, f"\n{KERNEL_MARK}\n".encode())  # what was found before this line is not the kernel's
    with trial.calling("the call under compute-sanitizer"):
        trial.kernel.bound(arena)()
