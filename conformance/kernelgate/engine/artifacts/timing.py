"""Time a kernel with a cold cache, beside the rate at which its device copies."""

import functools
import math
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.device import capacity
from kernelgate.engine.device.devices import Device
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import HARMLESS
from kernelgate.engine.outcomes import Skip, WrongForm
from kernelgate.model.findings import Finding, Kind
from kernelgate.model.verdict import Timing
from kernelgate.tensors.trees import leaves
from kernelgate.tolerance.comparison import problems

_LEAST, _MOST, _BUDGET = 5, 31, 0.25  # samples, and the seconds after which the least are enough
_MOST_DELAY = 0.5  # seconds
_WRONG = "a timed call's result is wrong\n"


def measure(harness: Harness) -> None:
    """Add the kernel's time to the verdict of a case that has passed. The last timed call is judged too."""
    try:
        with harness.tuning.as_in_use():
            _measure(harness)
    except WrongForm as error:
        harness.journal.add(error.finding("repeat", before=_WRONG))
    except Exception as error:
        if not (isinstance(error, Skip) or capacity.is_out_of_memory(error)):
            raise
        harness.journal.note_not_run("timing", "too little memory")


def _measure(harness: Harness) -> None:
    """On the case's own data, in ordinary memory."""
    arena = harness.arena.twin(dict.fromkeys(harness.arena.slots, Placement.BARE))
    poison, stopwatch = harness.poison(HARMLESS), _Stopwatch(harness.device)
    if harness.tuning.is_tuned:
        harness.launch(harness.data, "a call that tunes", poison, arena, Watch.NOTHING).wait()
    while True:
        pending = harness.launch(
            harness.data,
            "a timed call",
            poison,
            arena,
            Watch.NOTHING,
            around=stopwatch.running(),
            extra_seconds=_MOST_DELAY,
        )
        if not stopwatch.wants_more:
            break
        pending.wait()
        del pending  # frees the result before the next call begins
    outputs = pending.observe().copies
    if problem := problems(harness.first.reference.judge(outputs)):
        harness.journal.add(Finding("repeat", Kind.WRONG_VALUES, None, _WRONG + problem))

    inputs = [name for name, plan in harness.plan.inputs.items() if plan and not plan.scratch]
    moved = leaves("", [[arena.argument(name) for name in inputs if name in harness.kernel.names], outputs])
    size = sum(_distinct_bytes(leaf) for leaf in moved.values() if isinstance(leaf, Tensor))
    low, median, high = statistics.quantiles(stopwatch.samples, n=4, method="inclusive")
    harness.journal.update(timing=Timing(median, (high - low) / median, size, _copy_rate(harness.device)))


def _distinct_bytes(tensor: Tensor) -> int:
    return tensor.itemsize * math.prod(
        n if step else min(n, 1) for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


@functools.cache
def _copy_rate(device: Device) -> float:
    """Bytes read and written in a second."""
    source = _flush_buffer(device).repeat(4 if device.has_streams else 1)
    target, stopwatch = torch.zeros_like(source), _Stopwatch(device)
    while stopwatch.wants_more:
        with stopwatch.running():
            target.copy_(source)
    return 2 * source.nbytes / statistics.median(stopwatch.samples)


@functools.cache
def _flush_buffer(device: Device) -> Tensor:
    """256 MiB: several times any cache."""
    return torch.ones(2**26, dtype=torch.float32, device=device.torch)


class _Stopwatch:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.deadline = time.monotonic() + _BUDGET
        self.host_seconds = 0.0  # the least that a call has taken to queue its work
        self._times: list[float] = []

    @property
    def samples(self) -> list[float]:
        """In seconds. The first call is left out: it only measured the host's time."""
        return self._times[1:]

    @property
    def wants_more(self) -> bool:
        count = len(self.samples)
        return count < _LEAST or (count < _MOST and time.monotonic() < self.deadline)

    @contextmanager
    def running(self) -> Iterator[None]:
        device = self.device
        _flush_buffer(device).sum()  # by reading: lines left dirty would be written back in the kernel's time
        if not device.has_streams:
            start = time.perf_counter()
            yield
            device.synchronize()
            self._times.append(max(time.perf_counter() - start, 1e-9))
            return
        began, ended = (device.module.Event(enable_timing=True) for _ in range(2))
        device.delay(min(2e-4 + 2 * self.host_seconds, _MOST_DELAY))  # so that all is queued before the clock starts
        began.record()
        start = time.perf_counter()
        yield
        # The least, because a call that waits for the device includes the delay.
        self.host_seconds = min(self.host_seconds or math.inf, time.perf_counter() - start)
        ended.record()
        device.synchronize()
        self._times.append(max(began.elapsed_time(ended) / 1000, 1e-9))
