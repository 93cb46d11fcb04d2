"""Run one case, from its plan to its verdict."""

import contextlib
import math
import re
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernelgate.errors import OracleError, SpecError
from kernelgate.execution import binding, devices
from kernelgate.execution.checks import CHECKS
from kernelgate.execution.digests import digest
from kernelgate.execution.outcomes import KernelRaised, NotRun, Skip, WrongForm
from kernelgate.execution.trial import Trial
from kernelgate.spec.plans import Plan
from kernelgate.toolchains.state import emulation
from kernelgate.verdict import Settings, Stage, Verdict


class Runner:
    def __init__(self, plan: Plan, settings: Settings, report: Callable[[Stage | Verdict], None]) -> None:
        """`report` gets each stage, and the verdict so far, in case the process does not live to return."""
        self.plan, self.settings, self.report = plan, settings, report
        self.verdict = Verdict()
        self.device = devices.device_of("cpu")

    def run(self) -> Verdict:
        emulation.used, emulation.fault = False, None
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
        except Exception:
            self._update(error=f"kernelgate could not judge this case:\n{traceback.format_exc()}")
            self.device.needs_restart = True
        if emulation.used and self.verdict.evidence == "hardware":
            self._update(evidence="emulated")
        return self.verdict

    def _update(self, **changes: Any) -> None:
        self.verdict = replace(self.verdict, **changes)
        self.report(self.verdict)

    def _record(self, check: str, message: str | None = None) -> None:
        failures = self.verdict.failures
        if message:
            failures = failures | {check: "\n".join(filter(None, [failures.get(check), message]))}
        self._update(checks=tuple(dict.fromkeys([*self.verdict.checks, check])), failures=failures)

    def _run(self) -> None:
        plan, settings = self.plan, self.settings
        self.report(Stage("importing the kernel", kernel_to_blame=True))
        binding.import_requirements(plan)
        if not settings.dry_run:
            self.report(Stage("opening the device"))
            self.device = devices.choose(plan, plan.device in settings.require)
            evidence = "hardware" if self.device.torch.type == plan.device else "emulated"
            self._update(device=self.device.model, evidence=evidence, versions=self.device.versions)
            self.report(Stage("importing the kernel", kernel_to_blame=True))
        kernel = binding.Kernel(plan)
        self.report(Stage("importing the oracle"))
        binding.refuse_unused(plan, kernel)
        trial = Trial(plan, kernel, self.device, settings, self.report)
        if settings.dry_run:
            for name, expected in trial.reference.expected.items():
                expected.check(trial.reference.masks.get(name))
            raise Skip("dry run: the inputs, the oracle and the binding are fine; no kernel ran")
        try:
            outputs = trial.first.outputs
        except WrongForm as error:
            self._update(margin=math.inf, checks=("run",))
            self._record("accuracy", str(error))
            return
        self._update(
            checks=("run",),
            digest=digest(outputs, trial.reference.masks),
            margin=max(result.margin for result in trial.comparisons.values()),
            figures={name: r.figures | trial.reference.figures.get(name, {}) for name, r in trial.comparisons.items()},
        )
        for name in CHECKS:
            self._check(name, trial)

    def _check(self, name: str, trial: Trial) -> None:
        try:
            if name in self.plan.skip_checks:
                raise NotRun(f"skipped by the spec: {self.plan.skip_checks[name]}")
            if "run" in self.verdict.failures or self.device.needs_restart:
                raise NotRun("an earlier call failed")
            for message in CHECKS[name](trial):
                self._record(name, message)
            self._record(name)
        except NotRun as reason:
            self._update(not_run=self.verdict.not_run | {name: str(reason)})
        except WrongForm as error:
            self._record(name, f"in a later call, {error}")
        except KernelRaised as error:
            if error.check:
                self._record(error.check, str(error))
            if self._faulted() or not error.check:
                self._record("run", str(error))

    def _faulted(self) -> bool:
        with contextlib.suppress(RuntimeError):
            self.device.synchronize()
            return emulation.fault is not None
        return True

    def _raised(self, raised: KernelRaised) -> None:
        """The kernel gave no answer. That is a pass only as a refusal that the spec permits."""
        faulted, error = self._faulted(), raised.error
        texts = (str(error), f"{type(error).__name__}: {error}")
        permitted = any(re.search(pattern, text) for pattern in self.plan.rejections for text in texts)
        if permitted and raised.may_be_refusal and isinstance(error, Exception) and not faulted:
            self._update(evidence="rejected", checks=("run",))
            return
        note = ""
        if self.plan.rejections:
            note = "\nThis is not the refusal that `may_reject` permits: " + " or ".join(self.plan.rejections)
        self._record("run", f"{raised}{note}")
