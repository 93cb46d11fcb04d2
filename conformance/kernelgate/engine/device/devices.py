"""A device, through torch's module for its type, so that every accelerator shares one set of checks."""

import functools
import importlib
import os
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kernelgate
from kernelgate.engine.device.delays import MatmulDelay, TimerDelay
from kernelgate.engine.device.late_writes import LateWriter
from kernelgate.engine.device.shared_memory import SharedMemoryFiller
from kernelgate.engine.outcomes import Skip
from kernelgate.model.catalog import Feature
from kernelgate.spec.plans import Plan

_POOL = 32  # streams of one priority that torch hands out in turn


class Device:
    """One for each device type in a process. What it holds outlives a case."""

    def __init__(self, kind: str, module: Any, device: torch.device) -> None:
        self.kind, self.module, self.torch = kind, module, device
        self._index = [device.index] if kind == "cuda" else []  # spares torch a slow search for the device
        self.is_nvidia = kind == "cuda" and not torch.version.hip
        self.can_fill_shared_memory = self.is_nvidia
        self.has_streams = kind != "cpu" and hasattr(module, "Stream")
        self._first_stream = self.current_stream() if self.has_streams else None
        self.graph_class: Any = getattr(module, f"{kind.upper()}Graph", None)
        self.graph_pool: Any = None  # the memory that captures share
        self.last_graph: Any = None  # keeps that pool alive
        self.kept_buffers: list[Any] = []  # guarded buffers that a kernel's wrapper has not freed
        self.probed: dict[str, str | None] = {}  # what went wrong in each probe that was made
        self.faulted = False
        self.emulation_faulted = False
        self.capture_failed = False  # which leaves torch's allocator and generators in capture mode
        self.needs_restart = False

    @property
    def broken(self) -> bool:
        """Whether this process can run no more kernels."""
        return self.faulted or self.emulation_faulted or self.capture_failed

    def has(self, feature: Feature) -> bool:
        if feature is Feature.MEMORY_COUNT:
            return hasattr(self.module, "memory_allocated")
        return self.has_streams if feature is Feature.STREAMS else self.graph_class is not None

    def live_buffers(self) -> dict[int, Any]:
        """The `kept_buffers` that the wrapper still holds, by their `id`."""
        return {id(buffer): buffer for buffer in self.kept_buffers if buffer.is_alive}

    def has_faulted(self) -> bool:
        """Waits for the device, since a fault shows only then."""
        with suppress(RuntimeError):
            self.synchronize()
        return self.faulted or self.emulation_faulted

    @contextmanager
    def faults_left_for_later(self) -> Iterator[None]:
        """For the engine's work behind a running kernel. The next `synchronize` raises that kernel's fault again."""
        try:
            yield
        except RuntimeError:
            if not self.has_faulted():
                raise

    def synchronize(self) -> None:
        try:
            self.module.synchronize(*self._index)
        except RuntimeError:
            self.faulted = True
            raise

    def raise_unchecked_error(self) -> None:
        """The runtime keeps the error of a launch that never began. A wait does not show it, but a launch does."""
        if self.kind == "cuda":
            self._scratch.fill_(1)

    @functools.cached_property
    def _scratch(self) -> torch.Tensor:
        return torch.empty(1, device=self.torch)

    def require_capability(self, least: float | None, most: float | None = None) -> None:
        if (least or most) and self.kind == "cuda":
            if torch.version.hip:  # ROCm reports its gfx number in the same place
                raise Skip(f"needs NVIDIA compute capability {least or most}, which {self.model} does not have")
            major, minor = self.module.get_device_capability()
            found = float(f"{major}.{minor}")
            if least and found < least:
                raise Skip(f"needs compute capability {least}; {self.model} has {found}")
            if most and found > most:
                raise Skip(f"needs compute capability {most} at most; {self.model} has {found}")

    def current_stream(self) -> Any:
        return self.module.current_stream(*self._index)

    @contextmanager
    def on(self, stream: Any) -> Iterator[None]:
        with self.stream_kept():
            self.module.set_stream(stream)
            yield

    def selected(self) -> AbstractContextManager[object]:
        """Inside, this is the current device of its type."""
        has_index = self.torch.index is not None and hasattr(self.module, "device")
        return self.module.device(self.torch.index) if has_index else nullcontext()

    def is_capturing(self) -> bool:
        return bool(self.graph_class) and self.module.is_current_stream_capturing()

    @contextmanager
    def stream_kept(self) -> Iterator[Any]:
        """Undo any change of the current stream, and with it of the current device. Gives that stream, if any."""
        stream = self.current_stream() if self.has_streams else None
        try:
            yield stream
        finally:
            if stream is not None:
                self.module.set_stream(stream)

    @functools.cached_property
    def model(self) -> str:
        if hasattr(self.module, "get_device_name"):
            return str(self.module.get_device_name())
        return self.kind

    @functools.cached_property
    def oracle_device(self) -> torch.device:
        """Where oracles and comparisons run: here, unless this device lacks fp64."""
        try:
            wide = torch.ones(1, device=self.torch).double()  # as an oracle does it. On an NPU that stays fp32
            exact = wide.dtype == torch.float64 and (wide + 2.0**-40).item() > 1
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
        if self.kind == "cuda":
            versions |= {"cuda": str(torch.version.cuda or torch.version.hip), "driver": _nvidia_driver()}
        return versions

    @functools.cached_property
    def default_stream(self) -> Any:
        """Where the module cannot name it, as on xpu, it is the stream that was current at first."""
        return self.module.default_stream() if hasattr(self.module, "default_stream") else self._first_stream

    @functools.cached_property
    def side_stream(self) -> Any:
        return self.module.Stream(priority=-1)  # not from the pool that kernels draw on

    @functools.cached_property
    def second_side_stream(self) -> Any:
        return self.module.Stream(priority=-1)

    @functools.cached_property
    def gate_stream(self) -> Any:
        """Holds a delay that both side streams wait for."""
        return self.module.Stream(priority=-1)

    @functools.cached_property
    def pooled_streams(self) -> list[Any]:
        return [self.module.Stream() for _ in range(_POOL)]

    @functools.cached_property
    def delay(self) -> Callable[[float], None]:
        """Keeps the current stream busy for some seconds."""
        if self.is_nvidia:
            return TimerDelay(self.torch)
        return MatmulDelay(self.torch, self.synchronize)

    @functools.cached_property
    def fill_shared_memory(self) -> Callable[[int], None]:
        """Queues a launch that leaves this byte in all of it, where that can be done."""
        return SharedMemoryFiller(self.torch) if self.can_fill_shared_memory else lambda _: None

    @functools.cached_property
    def can_launch_early(self) -> bool:
        """Whether a launch can start before the one ahead of it on its stream has ended."""
        return self.is_nvidia and self.module.get_device_capability(self.torch) >= (9, 0)

    @functools.cached_property
    def late_writer(self) -> Callable[[Sequence[torch.Tensor]], Callable[[], None]]:
        return LateWriter(self.torch)

    def start_delay(self, stream: Any, seconds: float) -> Any:
        """Gives an event that marks the delay's end."""
        end = self.module.Event()
        with self.on(stream):
            (self.delay.hold if isinstance(self.delay, TimerDelay) else self.delay)(seconds)
            end.record(stream)
        return end

    @property
    def can_end_delays(self) -> bool:
        return isinstance(self.delay, TimerDelay)

    def finish_delay(self, end: Any, margin: float) -> bool:
        """Whether the delay lasts `margin` seconds more. Where it can be ended, it then lasts no longer."""
        if isinstance(self.delay, TimerDelay):
            is_running = self.is_pending(end)
            return self.delay.end_in(margin) and is_running
        until = time.perf_counter() + margin
        while time.perf_counter() < until:  # time.sleep can overshoot by more than a whole delay
            pass
        return self.is_pending(end)

    def is_pending(self, event: Any) -> bool:
        with self.faults_left_for_later():
            return not event.query()
        return False


def _nvidia_driver() -> str:
    try:
        words = Path("/proc/driver/nvidia/version").read_text().split()
    except OSError:
        return "unknown"
    return next((word for word in words if word[0].isdigit() and "." in word), "unknown")


@functools.cache
def device_of(kind: str) -> Device:
    module: Any = torch.get_device_module(kind)
    if kind == "cpu":
        return Device(kind, module, torch.device(kind))
    if index := own_index(module):
        module.set_device(index)
    return Device(kind, module, torch.device(kind, index))


@functools.cache
def device_at(where: torch.device) -> Device:
    return Device(where.type, torch.get_device_module(where.type), where)


@functools.cache
def _is_available(kind: str) -> bool:
    try:
        return bool(torch.get_device_module(kind).is_available())
    except RuntimeError:  # torch has something of that name, but it is no device type
        return False


def is_present(kind: str) -> bool:
    if not hasattr(torch, kind):
        _import_backend(kind)
    return hasattr(torch, kind) and _is_available(kind)


@functools.cache
def _import_backend(kind: str) -> None:
    """torch imports a package such as torch_npu by itself, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0.

    That package sets the variable while it is imported, so a worker can inherit it from pytest's process.
    """
    with suppress(Exception):  # it is not installed, or its driver is not
        importlib.import_module(f"torch_{kind}")


def choose(plan: Plan, required: bool) -> str:
    """The case's own device type, or the CPU to emulate it on."""
    if is_present(plan.device):
        return plan.device
    if required:
        raise Skip(f"there is no {plan.device} device")
    if not plan.emulate:
        raise Skip(
            f"there is no {plan.device} device, and no emulation: `emulate` is not true for this case. "
            "A kernel that runs on a CPU takes `device: cpu`, or --kernel FUNCTION@cpu"
        )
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
