"""Give the worker one request, hold it to the clock, and turn its death into a verdict."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass, replace
from multiprocessing.connection import wait

from kernelgate.model.findings import Finding, Kind, Origin
from kernelgate.model.verdict import Done, Stage, Verdict
from kernelgate.worker import progress
from kernelgate.worker.messages import Compiling, Request
from kernelgate.worker.process import StartFailed, WorkerProcess
from kernelgate.worker.processes import kills_for_memory
from kernelgate.worker.progress import Progress

_TICK = 0.05  # seconds between looks at the clock
COMPILE_LIMIT = 1800.0  # seconds of one stage


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    memory_fault: bool = False  # a segfault, or a fault on the device
    died_early: bool = False  # before the kernel was called


def converse(process: WorkerProcess, request: Request) -> Answer:
    try:
        connection = process.connection or process.start()
    except StartFailed as error:
        return Answer(Verdict(error=str(error)))
    latest, compiling, compiled = Progress(time.monotonic(), Stage("the worker's start"), Verdict()), False, 0.0

    def look() -> Progress:
        found = progress.read(process.progress.fileno())
        return found if found and found.since >= latest.since else latest  # an older one is the last case's

    with contextlib.suppress(ConnectionError):
        connection.send(request)
    kills = kills_for_memory()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            start = time.monotonic()
            ready = wait([connection, process.control], _TICK)
            compiled += (time.monotonic() - start) * compiling
            if ready and connection not in ready:
                break
            match connection.recv() if ready else None:
                case Compiling(active):
                    compiling = active
                case Done(verdict, needs_restart, faulted):
                    if needs_restart:
                        process.stop()
                    return Answer(verdict, memory_fault=faulted)
            now, found = time.monotonic(), look()
            latest, compiled = found, compiled if found.since == latest.since else 0.0
            limit = latest.stage.limit or max(5 * request.settings.timeout, 30)
            if compiled > COMPILE_LIMIT or (not compiling and now - latest.since - compiled > limit):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGABRT)  # its last words are where it stood
                process.stop(grace=1)
                if compiling:
                    how = f"timed out: the compile time limit of {COMPILE_LIMIT:g} s passed"
                else:
                    is_call = latest.stage.at_stake and latest.stage.limit  # its limit may include a delay of ours
                    how = f"timed out: the time limit of {request.settings.timeout if is_call else limit:g} s passed"
                return _death(Kind.TIMEOUT, None, how, latest.stage, latest.verdict)
    code = process.stop(grace=10)
    _, stage, verdict = look()
    if code == -signal.SIGKILL and kills_for_memory() != kills:
        return Answer(replace(verdict, skip="too little memory: the system killed the worker"))
    answer = _death(Kind.CRASH, Origin(f"status {code}"), _ending(code), stage, verdict)
    return replace(answer, memory_fault=code in (-signal.SIGSEGV, -signal.SIGBUS))


def _death(kind: Kind, origin: Origin | None, how: str, stage: Stage, verdict: Verdict) -> Answer:
    message = f"{how} during {stage.label}"
    if not stage.at_stake:
        return Answer(replace(verdict, error=message), died_early=not verdict.checks)
    for check in stage.at_stake:
        verdict = verdict.with_finding(Finding(check, kind, None, message, origin))
    return Answer(verdict)


def _ending(code: int | None) -> str:
    if code is None:
        return "the process vanished"
    if code >= 0:
        return f"the process exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"the process crashed with {name} ({signal.strsignal(-code)})"
