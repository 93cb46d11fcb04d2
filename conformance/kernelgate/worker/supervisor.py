"""Decide which workers a plan needs: one as a rule, and more to locate a fault, to sanitize or to save a failure."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelgate.model.findings import Kind, Symptom
from kernelgate.model.verdict import COMPILING, TOO_LITTLE_MEMORY, Mode, Settings, Verdict
from kernelgate.reproducers.order import Order
from kernelgate.spec.plans import Plan
from kernelgate.worker import head_start
from kernelgate.worker.protocol import Request
from kernelgate.worker.sanitizer import Sanitizer
from kernelgate.worker.worker import Answer, Worker

_LATELY = 8  # cases
_FLAKES = 3
_PROBE_LIMIT = 10.0  # seconds
_LARGE = 1 << 28  # bytes


@dataclass
class KnownFaults:
    """What an implementation's earlier failures have taught. It saves work, and never decides whether a case fails."""

    fail_alone: set[Symptom | None] = field(default_factory=set)
    flakes: Counter[Symptom | None] = field(default_factory=Counter)  # failures that did not come back
    fatal_larger_shapes: list[object] = field(default_factory=list)  # the values of those that ended a worker
    cases_since_memory_fault: float = math.inf

    @property
    def expects_a_memory_fault(self) -> bool:
        return self.cases_since_memory_fault < _LATELY

    def is_settled(self, symptom: Symptom | None) -> bool:
        """Whether running such a failure alone would teach nothing new."""
        return symptom in self.fail_alone or self.flakes[symptom] >= _FLAKES


def _tenant(plan: Plan) -> object:
    """An implementation's own functions may override torch's operators, which then lasts as long as the worker."""
    implementation = plan.id.split("/")[:2] if plan.step or plan.prepared or plan.tuner else None
    return plan.call.function, plan.call.requires, plan.device, plan.emulate, implementation


class Supervisor:
    def __init__(self, settings: Settings, keeps_a_spare: bool = False) -> None:
        """A spare worker opens the device and imports the kernel ahead of time, once a worker has been replaced."""
        self.settings, self.keeps_a_spare = settings, keeps_a_spare
        self.launcher = head_start.take()
        self.worker: Worker | None = None  # the tenant's latest, which may have ended
        self._spare: Worker | None = None
        self._has_room_for_a_spare = True
        self._sanitizers: dict[str, Sanitizer] = {}
        self._tenant: object = None
        self.on_compiling: Callable[[], None] = lambda: None  # called, again and again, once Triton's cache proves cold

    def run(self, plan: Plan, known: KnownFaults | None = None) -> Verdict:
        known = known or KnownFaults()
        request = self._first_request(plan, known)
        answer, request = self._judge(request, known)
        if request.mode is Mode.LOCATE and not answer.verdict.findings:  # only the usual placement can pass a case
            answer, request = self._judge(request._replace(mode=Mode.JUDGE), known)
        verdict = answer.verdict
        may_be_overrun = answer.memory_fault and not verdict.has_finding(Kind.MISALIGNED_ACCESS)
        known.cases_since_memory_fault = 0 if may_be_overrun else known.cases_since_memory_fault + 1
        if may_be_overrun and "run" in verdict.failures and request.mode is Mode.JUDGE and _has_fences(plan):
            located = self._ask(request._replace(mode=Mode.LOCATE), known).verdict  # a device never says where
            if "bounds" in located.failures:
                verdict = located
        for tool in self.settings.sanitize:
            if tool not in self._sanitizers:
                self._sanitizers[tool] = Sanitizer(tool)
            verdict = self._sanitizers[tool].amend(verdict, request._replace(mode=Mode.SANITIZE))
        if verdict.failures and self.settings.save_failures and not verdict.saved and verdict.device != "none":
            verdict = replace(verdict, saved=self._ask(request._replace(mode=Mode.SAVE), known).verdict.saved)
        return verdict

    def send_ahead(self, plan: Plan, known: KnownFaults) -> None:
        """Let a warm worker begin what `run` is about to be asked. Asking anything else costs the worker."""
        if (worker := self.warm_worker_for(plan)) and not worker.unanswered:
            worker.send(self._first_request(plan, known))

    def probe(self, plan: Plan) -> Verdict:
        """Only the path that the kernel takes. A probe that goes wrong proves nothing: judge the case."""
        settings = replace(self.settings, timeout=min(self.settings.timeout, _PROBE_LIMIT))
        return self._ask(Request(plan, settings, Mode.PROBE, str(Path.cwd())), KnownFaults()).verdict

    def write_reproducer(self, plan: Plan, order: Order) -> Verdict:
        """In a fresh worker, whose kernel has seen no call. If there is no script, the verdict says why."""
        self.restart()
        return self._ask(Request(plan, self.settings, Mode.SAVE, str(Path.cwd()), order), KnownFaults()).verdict

    def warm_worker_for(self, plan: Plan) -> Worker | None:
        """Implementations never share a worker: what one imports or breaks cannot reach another."""
        return self.worker if self.worker and self.worker.is_alive and _tenant(plan) == self._tenant else None

    def stage(self) -> str:
        """What a worker is doing now, if any is."""
        workers = (self.worker, *(sanitizer.worker for sanitizer in list(self._sanitizers.values())))
        return next((worker.stage.label for worker in workers if worker and worker.unanswered), "")

    def restart(self) -> None:
        for worker in filter(None, (self.worker, *(sanitizer.worker for sanitizer in self._sanitizers.values()))):
            worker.stop()

    def close(self) -> None:
        self.restart()
        self._drop_spare()
        for launcher in (self.launcher, *(sanitizer.launcher for sanitizer in self._sanitizers.values())):
            launcher.close()

    def _first_request(self, plan: Plan, known: KnownFaults) -> Request:
        """Where memory faults are frequent, locating comes first. Each then costs one worker, and not two."""
        if (larger := plan.neighbours.larger) and larger.values in known.fatal_larger_shapes:
            plan = _without_larger(plan)
        mode = Mode.LOCATE if known.expects_a_memory_fault and _has_fences(plan) else Mode.JUDGE
        return Request(plan, self.settings, mode, str(Path.cwd()))

    def _judge(self, request: Request, known: KnownFaults) -> tuple[Answer, Request]:
        """Asks again where the engine's own arrangements got in the way. Also gives what was asked last."""
        answer = self._ask(request, known)
        if (answer.verdict.skip or "").startswith(TOO_LITTLE_MEMORY) and _shares_a_device(request.plan, answer.verdict):
            self._drop_spare()
            request = request._replace(settings=replace(request.settings, alone=True))
            answer = self._ask(request, known)
        if answer.verdict.has_finding(Kind.RESIZED_BUFFER):
            self.restart()  # a guarded buffer cannot grow, and the wrapper may have kept one
            request = request._replace(settings=replace(request.settings, guard_allocations=False))
            answer = self._ask(request, known)
        if answer.verdict.error and (larger := request.plan.neighbours.larger):
            request = request._replace(plan=_without_larger(request.plan))
            answer = self._ask(request, known)
            if not answer.verdict.error:  # a crash on another shape is no fault of this case
                known.fatal_larger_shapes.append(larger.values)
        return answer, request

    def _ask(self, request: Request, known: KnownFaults) -> Answer:
        if needs_all_memory(request.plan):
            self._drop_spare()
        worker = self.warm_worker_for(request.plan)
        if not worker or worker.unanswered not in (None, request):
            worker = self._new_worker(request)
        if not worker.unanswered:
            worker.send(request)
        answer, was_used, worker.is_used = worker.answer(self.on_compiling), worker.is_used, True
        if answer.verdict.error and worker.stage.label.startswith(COMPILING) and request.settings.compiles_ahead:
            return self._ask(request._replace(settings=replace(request.settings, compiles_ahead=False)), known)
        if was_used and answer.died_early:  # an earlier case may have damaged the process
            return self._ask(request, known)
        if not was_used and answer.verdict.findings:
            known.fail_alone.add(answer.verdict.symptom())
        printed = "\n".join(filter(None, [self.launcher.log.take(), worker.log.take()]))
        return answer._replace(verdict=replace(answer.verdict, printed=printed)) if printed else answer

    def _new_worker(self, request: Request) -> Worker:
        plan, is_replacement = request.plan, _tenant(request.plan) == self._tenant
        if is_replacement and self.worker:
            self.worker.stop()
        else:
            self.restart()
            self._drop_spare()
            self._tenant, self._has_room_for_a_spare = _tenant(plan), True
        if is_replacement and self.keeps_a_spare and self._has_room_for_a_spare and not needs_all_memory(plan):
            # The next spare starts only once this worker has the device, which may admit just one process.
            self.worker, self._spare = self._spare or self._prepared_worker(request), None
            verdict = self.worker.answer().verdict
            if not (verdict.findings or verdict.error or verdict.skip) and self.worker.is_idle:
                self._spare = self._prepared_worker(request)
                return self.worker
            self.worker.stop()
            self._has_room_for_a_spare = False
        self.worker = Worker(self.launcher)
        return self.worker

    def _prepared_worker(self, request: Request) -> Worker:
        worker = Worker(self.launcher)
        worker.send(request._replace(mode=Mode.PREPARE, order=None))
        return worker

    def _drop_spare(self) -> None:
        """It may finish its import first. One that is cut short can leave a lock behind, as torch's extensions do."""
        if self._spare:
            self._spare.stop(grace=10)
        self._spare = None


def needs_all_memory(plan: Plan) -> bool:
    return plan.large or plan.declared_bytes > _LARGE


def _shares_a_device(plan: Plan, verdict: Verdict) -> bool:
    """Other workers may then have held the memory that it lacked."""
    return verdict.evidence == "hardware" and plan.device != "cpu" and not needs_all_memory(plan)


def _has_fences(plan: Plan) -> bool:
    return "bounds" not in plan.skip_checks


def _without_larger(plan: Plan) -> Plan:
    return replace(plan, neighbours=replace(plan.neighbours, larger=None))
