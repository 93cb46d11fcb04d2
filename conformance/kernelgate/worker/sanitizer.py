"""Run a case once more under compute-sanitizer, and pin what it prints on that case."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from kernelgate.model.errors import UsageError
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import KERNEL_MARK, SANITIZER_LAG, Verdict
from kernelgate.worker.launcher import Launcher
from kernelgate.worker.protocol import Request
from kernelgate.worker.worker import Worker

_PREFIX = "========="
_SLOWDOWN = 20  # of the time limit
_ROUTINE = ("COMPUTE-SANITIZER", "SUMMARY:", "Target application returned an error", "process didn't terminate")
_TROUBLE = ("not supported", "Internal Sanitizer Error", "Unable to", "Failed to", "terminated before")


def find_sanitizer() -> str:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    of_pip = [str(folder) for entry in sys.path for folder in Path(entry).glob("nvidia/*/bin")]
    path = os.pathsep.join([os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home), *of_pip])
    if found := shutil.which("compute-sanitizer", path=path):
        return found
    raise UsageError(
        "--sanitize needs compute-sanitizer, on PATH or under CUDA_HOME. "
        "It comes with the CUDA Toolkit, or from: pip install nvidia-cuda-sanitizer-api"
    )


def command_for(tool: str) -> list[str]:
    program = find_sanitizer()
    options = ["--target-processes=all", "--print-limit=3", "--show-backtrace=device", "--launch-timeout=0"]
    if tool == "memcheck":  # libraries probe the driver with calls that fail, and padding widens its view
        options += ["--report-api-errors=no", "--padding=4096"]
    # Not every version has these. By default it leaves TMA and unset shared memory unchecked, and has just 10 ports,
    # of which each tool of each worker takes one.
    wanted = {"--check-tensor-ops": "yes", "--max-connections": "512"}
    if tool == "initcheck":
        wanted["--initcheck-address-space"] = "all"
    known = subprocess.run([program, "--help"], capture_output=True, text=True, errors="replace").stdout.split()
    return [program, f"--tool={tool}", *options, *(f"{name}={wanted[name]}" for name in wanted if name in known)]


class Sanitizer:
    def __init__(self, tool: str) -> None:
        self.tool = tool
        self.covered: dict[object, str] = {}  # for each implementation's set of device kernels, the case that ran
        # Inside torch's cached blocks the tool could see neither a tensor's end nor that it is new.
        self.launcher = Launcher(command_for(tool), {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
        self.worker: Worker | None = None

    def amend(self, verdict: Verdict, request: Request) -> Verdict:
        """The verdict, with this tool as one more check."""
        if verdict.skip or verdict.error or verdict.evidence == "rejected":
            return verdict
        if request.plan.device != "cuda" or verdict.evidence != "hardware":
            return replace(verdict, not_run=verdict.not_run | {self.tool: "it needs a CUDA device"})
        key = (*request.plan.id.split("/")[:2], verdict.kernels)
        if request.settings.sanitize_cover and key in self.covered:
            reason = f"it ran on {self.covered[key]}, which launches the same device kernels"
            return replace(verdict, not_run=verdict.not_run | {self.tool: reason})
        verdict = self._run(verdict, request)
        if verdict.kernels and self.tool in verdict.checks and any(j.elements for j in verdict.judged.values()):
            self.covered[key] = request.plan.id
        return verdict

    def _run(self, verdict: Verdict, request: Request) -> Verdict:
        settings = replace(request.settings, timeout=_SLOWDOWN * request.settings.timeout)
        if not (self.worker and self.worker.is_alive):
            self.worker = Worker(self.launcher, self.launcher.log)  # the tool prints there too
        self.worker.send(request._replace(settings=settings))
        own = self.worker.answer().verdict
        time.sleep(SANITIZER_LAG)
        printed = self.launcher.log.take(2**20)
        # Its limit on printing is for its whole life, and leaving makes it print all that it has.
        if _reports(printed) or own.failures or own.error:
            self.worker.stop()
            self.launcher.close()
            printed += "\n" + self.launcher.log.take(2**20)

        trouble = [line for line in _reports(printed) if any(words in line for words in _TROUBLE)]
        findings = "\n".join(_reports(printed.partition(KERNEL_MARK)[2]))
        if trouble or own.error or (_reports(printed) and not findings and not own.failures):
            cause = "\n".join(filter(None, [own.error, *(trouble or _reports(printed))]))
            return replace(verdict, error=f"compute-sanitizer could not judge the kernel: {cause}")
        if own.skip:
            return replace(verdict, skip=f"under compute-sanitizer, {own.skip}")
        if message := findings or own.failures.get("run"):
            return verdict.with_finding(Finding(self.tool, "sanitizer_report", None, message))
        return verdict.with_check(self.tool)


def _reports(printed: str) -> list[str]:
    lines = (line.partition(_PREFIX)[2][1:].rstrip() for line in printed.splitlines())
    return [line for line in lines if line and not any(words in line for words in _ROUTINE)]
