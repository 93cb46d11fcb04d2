"""A device, through torch's module for its type, so that every accelerator shares one set of checks."""

import functools
import math
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kernelgate
from kernelgate.execution.outcomes import Skip
from kernelgate.spec.plans import Plan

_CYCLES_PER_SECOND = 2e9  # near enough: the stream check sees when a delay was too short
_POOL = 32  # streams of one priority that torch hands out in turn


class Device:
    def __init__(self, kind: str) -> None:
        self.module: Any = torch.get_device_module(kind)
        self.torch = torch.device(kind) if kind == "cpu" else torch.device(kind, own_index(self.module))
        if self.torch.index:
            self.module.set_device(self.torch.index)
        self._index = [self.torch.index] if kind == "cuda" else []  # spares torch a slow search for the device
        self.has_streams = kind != "cpu" and hasattr(self.module, "Stream")
        self.graph_class = getattr(self.module, f"{kind.upper()}Graph", None)
        self.last_graph: Any = None  # keeps alive the memory pool that captures share
        self.faulted = False
        self.capture_failed = False  # which leaves torch's allocator and generators in that mode
        self.needs_restart = False

    @property
    def broken(self) -> bool:
        return self.faulted or self.capture_failed

    def synchronize(self) -> None:
        try:
            self.module.synchronize(*self._index)
        except RuntimeError:
            self.faulted = True
            raise

    def require_capability(self, least: float | None) -> None:
        if least is not None and self.torch.type == "cuda":
            major, minor = self.module.get_device_capability()
            if float(f"{major}.{minor}") < least:
                raise Skip(f"needs compute capability {least}; {self.model} has {major}.{minor}")

    def current_stream(self) -> Any:
        return self.module.current_stream(*self._index)

    @contextmanager
    def on(self, stream: Any) -> Iterator[None]:
        with self.stream_kept():
            self.module.set_stream(stream)
            yield

    def is_capturing(self) -> bool:
        return bool(self.graph_class) and self.module.is_current_stream_capturing()

    @contextmanager
    def stream_kept(self) -> Iterator[None]:
        """Undo any change of the current stream, and with it of the current device."""
        stream = self.current_stream() if self.has_streams else None
        try:
            yield
        finally:
            if stream is not None:
                self.module.set_stream(stream)

    @functools.cached_property
    def model(self) -> str:
        if hasattr(self.module, "get_device_name"):
            return str(self.module.get_device_name())
        return self.torch.type

    @functools.cached_property
    def judge(self) -> torch.device:
        """Where oracles and comparisons run: here, unless this device lacks fp64."""
        try:
            exact = (torch.ones(1, dtype=torch.float64, device=self.torch) + 2.0**-40).item() > 1
        except (RuntimeError, TypeError):
            exact = False
        return self.torch if exact else torch.device("cpu")

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        versions = {
            "kernelgate": kernelgate.__version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        }
        if self.torch.type == "cuda":
            versions |= {"cuda": str(torch.version.cuda or torch.version.hip), "driver": _nvidia_driver()}
        return versions

    @functools.cached_property
    def default_stream(self) -> Any:
        return self.module.default_stream()

    @functools.cached_property
    def side_stream(self) -> Any:
        return self.module.Stream(priority=-1)  # not from the pool that kernels draw on

    @functools.cached_property
    def other_streams(self) -> list[Any]:
        return [self.module.Stream() for _ in range(_POOL)]

    def delay(self, seconds: float) -> None:
        """Keep the current stream busy."""
        if hasattr(self.module, "_sleep"):
            self.module._sleep(int(seconds * _CYCLES_PER_SECOND))
            return
        matrix, cost = self._busywork
        for _ in range(math.ceil(seconds / cost)):
            matrix @ matrix

    @functools.cached_property
    def _busywork(self) -> tuple[torch.Tensor, float]:
        matrix = torch.ones(4096, 4096, device=self.torch)
        for _ in range(2):  # the first round warms up
            start = time.perf_counter()
            matrix @ matrix
            self.synchronize()
        return matrix, time.perf_counter() - start


def _nvidia_driver() -> str:
    try:
        words = Path("/proc/driver/nvidia/version").read_text().split()
    except OSError:
        return "unknown"
    return next((word for word in words if word[0].isdigit() and "." in word), "unknown")


@functools.cache
def device_of(kind: str) -> Device:
    return Device(kind)


@functools.cache
def _present(kind: str) -> bool:
    return bool(torch.get_device_module(kind).is_available())


def is_present(kind: str) -> bool:
    try:
        return _present(kind)
    except RuntimeError:  # no package has registered the type
        return False


def choose(plan: Plan, required: bool) -> str:
    """The case's own device type, or the CPU to emulate it on."""
    if is_present(plan.device):
        return plan.device
    if required or not plan.emulate:
        raise Skip(f"there is no {plan.device} device" + ("" if required else ", and no emulation"))
    return "cpu"


def own_index(module: Any) -> int:
    """xdist's workers take the visible devices in turn."""
    worker = os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw")
    return int(worker) % max(module.device_count(), 1) if worker.isdecimal() else 0


@functools.cache
def identity(kind: str) -> str:
    """A name for this worker's device that is the same in every process, whichever devices each can see."""
    module: Any = torch.get_device_module(kind)
    index = own_index(module)
    properties = module.get_device_properties(index) if hasattr(module, "get_device_properties") else None
    return f"{kind}-{getattr(properties, 'uuid', index)}"
