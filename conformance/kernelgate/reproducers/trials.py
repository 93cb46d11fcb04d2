"""Run a script in another process, and see whether it shows its fault. This module imports no torch."""

import json
import os
import select
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from kernelgate.reproducers.script import FAULT

IN_A_TRIAL = "KERNELGATE_IN_A_TRIAL"  # set for a script, so that a `check` in a file that it imports tries no more
_COMMAND = [sys.executable, "-B", "-P", str(Path(__file__).with_name("standalone.py"))]


class Trial(NamedTuple):
    status: int | None  # None if it ran out of time
    printed: str

    @property
    def shows_the_fault(self) -> bool:
        return self.status == 1 and FAULT in self.printed


class Trials:
    def __init__(self, seconds: float) -> None:
        """`seconds` is the limit on each."""
        self.seconds = seconds
        self._server: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            _end(self._server)
        self._server = None

    def quickly(self, script: Path, has_kernelgate: bool = False) -> Trial:
        """In a fork of a process that has imported torch, and done nothing else."""
        pipe = subprocess.PIPE
        server = self._server = self._server or subprocess.Popen(
            _COMMAND, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True, env=_environment()
        )
        assert server.stdin and server.stdout
        with tempfile.NamedTemporaryFile() as log:
            with suppress(BrokenPipeError):
                print(json.dumps([str(script), has_kernelgate, log.name]), file=server.stdin, flush=True)
            answer = server.stdout.readline() if select.select([server.stdout], [], [], self.seconds)[0] else ""
            if not answer:
                self.__exit__()
            return Trial(int(answer) if answer else None, log.read().decode(errors="replace"))

    def afresh(self, script: Path, has_kernelgate: bool = False) -> Trial:
        """In a new process, as its reader will."""
        command, status = [*_COMMAND, json.dumps([str(script), has_kernelgate])], None
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, text=True, env=_environment()
            )
            try:
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(self.seconds)
            finally:
                _end(process)
            log.seek(0)
            return Trial(status, log.read().decode(errors="replace"))


def _environment() -> dict[str, str]:
    """A script runs in its own folder, where a relative path would lead nowhere."""
    folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join(str(Path(folder).absolute()) for folder in folders)
    return os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONPATH": path, IN_A_TRIAL: "1"}


def _end(process: "subprocess.Popen[str]") -> None:
    """With all that it has started."""
    if process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
    with suppress(BrokenPipeError), process:
        pass
