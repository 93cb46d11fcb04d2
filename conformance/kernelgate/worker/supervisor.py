"""Decide which workers a case needs: one as a rule, and more to explain a fault or to sanitize."""

from dataclasses import replace
from pathlib import Path

from kernelgate.model.findings import Kind
from kernelgate.model.verdict import Mode, Settings, Verdict
from kernelgate.spec.plans import Plan
from kernelgate.worker import head_start
from kernelgate.worker.conversation import Answer, converse
from kernelgate.worker.messages import Request
from kernelgate.worker.process import WorkerProcess
from kernelgate.worker.sanitizer import Sanitizer

_PROBE_LIMIT = 10.0  # seconds


def _tenant(plan: Plan) -> object:
    """An implementation's own functions may override torch's operators, which then lasts as long as the worker."""
    implementation = plan.id.split("/")[:2] if plan.step or plan.prepared else None
    return plan.call.function, plan.call.requires, plan.device, plan.emulate, implementation


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.process = head_start.take()
        self.sanitizers: dict[str, Sanitizer] = {}
        self.tenant: object = None

    def run(self, plan: Plan) -> Verdict:
        self._admit(plan)
        request = Request(plan, self.settings, Mode.JUDGE, str(Path.cwd()))
        answer = self._ask(request)
        if answer.verdict.has_finding(Kind.RESIZED_BUFFER):
            self.process.stop()  # a guarded buffer cannot grow, and the wrapper may have kept one
            request = request._replace(settings=replace(self.settings, guard_allocations=False))
            answer = self._ask(request)
        if answer.verdict.error and plan.neighbours.larger:  # a crash on another shape is no fault of this case
            request = request._replace(plan=replace(plan, neighbours=replace(plan.neighbours, larger=None)))
            answer = self._ask(request)
        verdict = answer.verdict
        may_be_overrun = answer.memory_fault and not verdict.has_finding(Kind.MISALIGNED_ACCESS)
        if may_be_overrun and "run" in verdict.failures and "bounds" not in plan.skip_checks:
            located = self._ask(request._replace(mode=Mode.LOCATE)).verdict  # a device never says where it faulted
            if "bounds" in located.failures:
                verdict = located
        for tool in self.settings.sanitize:
            if tool not in self.sanitizers:
                self.sanitizers[tool] = Sanitizer(tool)
            verdict = self.sanitizers[tool].amend(verdict, request._replace(mode=Mode.SANITIZE))
        if verdict.failures and self.settings.save_failures and not verdict.saved and verdict.device != "none":
            verdict = replace(verdict, saved=self._ask(request._replace(mode=Mode.SAVE)).verdict.saved)
        return verdict

    def probe(self, plan: Plan) -> Verdict:
        """Only the path that the kernel takes. A probe that goes wrong proves nothing: judge the case."""
        self._admit(plan)
        settings = replace(self.settings, timeout=min(self.settings.timeout, _PROBE_LIMIT))
        return self._ask(Request(plan, settings, Mode.PROBE, str(Path.cwd()))).verdict

    def _admit(self, plan: Plan) -> None:
        """Implementations never share a worker: what one imports or breaks cannot reach another."""
        if _tenant(plan) != self.tenant:
            self.tenant = _tenant(plan)
            self.restart()

    def is_warm_for(self, plan: Plan) -> bool:
        return self.is_warm and _tenant(plan) == self.tenant

    @property
    def worker_number(self) -> int:
        return self.process.starts

    @property
    def is_warm(self) -> bool:
        """Whether the next case may run in a process that has run others."""
        return self.process.connection is not None

    def restart(self) -> None:
        for process in self._processes():
            process.stop()

    def close(self) -> None:
        for process in self._processes():
            process.discard()

    def _processes(self) -> list[WorkerProcess]:
        return [self.process, *(sanitizer.process for sanitizer in self.sanitizers.values())]

    def _ask(self, request: Request) -> Answer:
        used = self.is_warm
        answer = converse(self.process, request)
        if used and answer.died_early:  # an earlier case may have damaged the process
            answer = converse(self.process, request)
        return replace(answer, verdict=replace(answer.verdict, printed=self.process.printed()))
