"""Run each case in the worker, under a clock, and turn its death into a verdict."""

import contextlib
import os
import signal
import time
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

from kernelgate.spec.plans import Plan
from kernelgate.verdict import Settings, Stage, Verdict
from kernelgate.worker.messages import Compiling, Done, Request
from kernelgate.worker.process import StartFailed, WorkerProcess

COMPILE_LIMIT = 1800.0  # seconds of one stage


class _Died(Exception):
    def __init__(self, how: str, stage: Stage, verdict: Verdict) -> None:
        self.how, self.stage, self.verdict = how, stage, verdict

    def judged(self) -> Verdict:
        message = f"{self.how} during {self.stage.label}"
        if not self.stage.kernel_to_blame:
            return replace(self.verdict, error=message)
        failed = dict.fromkeys(filter(None, [self.stage.check, "run"]), message)
        checks = tuple(dict.fromkeys([*self.verdict.checks, *failed]))
        return replace(self.verdict, checks=checks, failures=self.verdict.failures | failed)


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.process = WorkerProcess()
        self.tenant: object = None

    def run(self, plan: Plan) -> Verdict:
        # Implementations never share a worker: what one imports or breaks cannot reach another.
        tenant = (plan.call.function, plan.call.requires, plan.device, plan.emulate)
        if tenant != self.tenant:
            self.process.stop()
            self.tenant = tenant
        try:
            verdict = self._attempt(plan)
        except StartFailed as error:
            verdict = Verdict(error=str(error))
        return replace(verdict, printed=self.process.printed())

    def close(self) -> None:
        self.process.close()
        self.process.log.close()

    def _attempt(self, plan: Plan) -> Verdict:
        used = self.process.connection is not None
        try:
            return self._converse(plan)
        except _Died as death:
            if used and not death.stage.kernel_to_blame and not death.verdict.checks:
                return self._attempt(plan)  # an earlier case may have damaged the process
            return death.judged()

    def _converse(self, plan: Plan) -> Verdict:
        connection = self.process.connection or self.process.start()
        stage, verdict, compiling = Stage("the worker's start"), Verdict(), False
        limit = other_limit = max(5 * self.settings.timeout, 30)
        spent = compiled = 0.0
        with contextlib.suppress(EOFError, ConnectionError):
            connection.send(Request(plan, self.settings, str(Path.cwd())))
            while True:
                start = time.monotonic()
                left = COMPILE_LIMIT - compiled if compiling else limit - spent
                ready = wait([connection, self.process.control], min(max(left, 0), 3600))
                elapsed = time.monotonic() - start
                spent, compiled = (spent, compiled + elapsed) if compiling else (spent + elapsed, compiled)
                if not ready and elapsed >= left:
                    raise _Died(self._end_hang(stage, compiling, limit), stage, verdict)
                if ready and connection not in ready:
                    break
                match connection.recv() if ready else None:
                    case Stage() as stage:
                        limit, spent, compiled = stage.limit or other_limit, 0.0, 0.0
                    case Verdict() as verdict:
                        pass
                    case Compiling(active):
                        compiling = active
                    case Done(verdict, needs_restart):
                        if needs_restart:
                            self.process.stop()
                        return verdict
        raise _Died(_ending(self.process.stop(grace=10)), stage, verdict)

    def _end_hang(self, stage: Stage, compiling: bool, limit: float) -> str:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.process.pid, signal.SIGABRT)  # its last words are where it stood
        self.process.stop(grace=1)
        if compiling:
            return f"timed out: compiling took over {COMPILE_LIMIT:g} s"
        return f"timed out: the time limit of {self.settings.timeout if stage.limit else limit:g} s passed"


def _ending(code: int | None) -> str:
    if code is None:
        return "the process vanished"
    if code >= 0:
        return f"the process exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"the process crashed with {name} ({signal.strsignal(-code)})"
