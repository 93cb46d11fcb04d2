"""Give the worker one request, hold it to the clock, and turn its death into a verdict."""

import contextlib
import os
import re
import signal
import time
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from pathlib import Path

from kernelgate.verdict import Stage, Verdict
from kernelgate.worker.messages import Compiling, Done, Request
from kernelgate.worker.process import StartFailed, WorkerProcess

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
    stage, verdict, compiling = Stage("the worker's start"), Verdict(), False
    limit = other_limit = max(5 * request.settings.timeout, 30)
    spent = compiled = 0.0
    kills = _kills_for_memory()
    with contextlib.suppress(EOFError, ConnectionError):
        connection.send(request)
        while True:
            start = time.monotonic()
            left = COMPILE_LIMIT - compiled if compiling else limit - spent
            ready = wait([connection, process.control], min(max(left, 0), 3600))
            elapsed = time.monotonic() - start
            spent, compiled = (spent, compiled + elapsed) if compiling else (spent + elapsed, compiled)
            if not ready and elapsed >= left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGABRT)  # its last words are where it stood
                process.stop(grace=1)
                seconds = COMPILE_LIMIT if compiling else request.settings.timeout if stage.limit else limit
                return _death(
                    f"timed out: the {'compile ' * compiling}time limit of {seconds:g} s passed", stage, verdict
                )
            if ready and connection not in ready:
                break
            match connection.recv() if ready else None:
                case Stage() as stage:
                    limit, spent, compiled = stage.limit or other_limit, 0.0, 0.0
                case Verdict() as verdict:
                    pass
                case Compiling(active):
                    compiling = active
                case Done(verdict, needs_restart, faulted):
                    if needs_restart:
                        process.stop()
                    return Answer(verdict, memory_fault=faulted)
    code = process.stop(grace=10)
    if code == -signal.SIGKILL and _kills_for_memory() != kills:
        return Answer(replace(verdict, skip="too little memory: the system killed the worker"))
    return replace(_death(_ending(code), stage, verdict), memory_fault=code in (-signal.SIGSEGV, -signal.SIGBUS))


def _death(how: str, stage: Stage, verdict: Verdict) -> Answer:
    message = f"{how} during {stage.label}"
    if not stage.kernel_to_blame:
        return Answer(replace(verdict, error=message), died_early=not verdict.checks)
    for check in filter(None, [stage.check, "run"]):
        verdict = verdict.noting(check, message)
    return Answer(verdict)


def _ending(code: int | None) -> str:
    if code is None:
        return "the process vanished"
    if code >= 0:
        return f"the process exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"the process crashed with {name} ({signal.strsignal(-code)})"


def _kills_for_memory() -> list[str]:
    try:
        return re.findall(r"oom_kill \d+", Path("/proc/vmstat").read_text())
    except OSError:
        return []
