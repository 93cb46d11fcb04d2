"""Decide which workers a case needs: one as a rule, and more to explain a fault or to sanitize."""

from dataclasses import replace
from pathlib import Path

from kernelgate.spec.plans import Plan
from kernelgate.verdict import Mode, Settings, Verdict
from kernelgate.worker.conversation import Answer, converse
from kernelgate.worker.messages import Request
from kernelgate.worker.process import WorkerProcess
from kernelgate.worker.sanitizer import Sanitizer


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.process = WorkerProcess()
        self.sanitizers: dict[str, Sanitizer] = {}
        self.tenant: object = None
        self.guarded = True  # whether what the wrapper allocates gets guard bytes, in the present case

    def run(self, plan: Plan) -> Verdict:
        # Implementations never share a worker: what one imports or breaks cannot reach another.
        tenant = (plan.call.function, plan.call.requires, plan.device, plan.emulate)
        if tenant != self.tenant:
            self.tenant = tenant
            self.restart()
        self.guarded = True
        answer = self._ask(plan, Mode.JUDGE)
        if any("not resizable" in message for message in answer.verdict.failures.values()):
            self.process.stop()  # a guarded buffer cannot grow, and the wrapper may have kept one
            self.guarded = False
            answer = self._ask(plan, Mode.JUDGE)
        verdict = answer.verdict
        fault = verdict.failures.get("run") if answer.memory_fault else None
        if fault and "misaligned address" not in fault and "bounds" not in plan.skip_checks:
            verdict = self._located(plan) or verdict
        for tool in self.settings.sanitize:
            if tool not in self.sanitizers:
                self.sanitizers[tool] = Sanitizer(tool)
            verdict = self.sanitizers[tool].amend(verdict, self._request(plan, Mode.SANITIZE))
        if verdict.failures and self.settings.save_failures and not verdict.saved and verdict.device != "none":
            verdict = replace(verdict, saved=self._ask(plan, Mode.SAVE).verdict.saved)
        return verdict

    @property
    def is_warm(self) -> bool:
        """Whether the next case may run in a process that has run others."""
        return self.process.connection is not None

    def restart(self) -> None:
        for process in self._processes():
            process.stop()

    def close(self) -> None:
        for process in self._processes():
            process.close()
            process.log.close()
            process.progress.close()

    def _processes(self) -> list[WorkerProcess]:
        return [self.process, *(sanitizer.process for sanitizer in self.sanitizers.values())]

    def _request(self, plan: Plan, mode: Mode) -> Request:
        return Request(plan, replace(self.settings, guard_allocations=self.guarded), mode, str(Path.cwd()))

    def _ask(self, plan: Plan, mode: Mode) -> Answer:
        used = self.is_warm
        answer = converse(self.process, self._request(plan, mode))
        if answer.try_again or (used and answer.died_early):  # an earlier case may have damaged the process
            answer = converse(self.process, self._request(plan, mode))
        return replace(answer, verdict=replace(answer.verdict, printed=self.process.printed()))

    def _located(self, plan: Plan) -> Verdict | None:
        """The verdict, if the fault came from running off a tensor's end. A device never says where it was."""
        verdict = self._ask(plan, Mode.LOCATE).verdict
        if "bounds" not in verdict.failures:
            return None
        # With ordinary memory it would not have crashed, so the fault is not one of `run`.
        failures = {check: text for check, text in verdict.failures.items() if check != "run"}
        return replace(verdict, failures=failures) if verdict.failures.get("run", "") in failures["bounds"] else verdict
