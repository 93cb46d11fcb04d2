"""Time a kernel with a cold cache, beside the rate at which its device copies."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from kernelgate.execution import state
from kernelgate.execution.arena import leaves
from kernelgate.execution.devices import Device
from kernelgate.execution.memory import Placement
from kernelgate.execution.poison import HARMLESS
from kernelgate.execution.trial import Trial, problems
from kernelgate.verdict import Timing

_LEAST, _MOST, _BUDGET = 5, 31, 0.25  # samples, and the seconds after which the least are enough
_MOST_DELAY = 0.5  # seconds


def measure(trial: Trial) -> tuple[Timing, str | None]:
    """On the case's own data, in ordinary memory. Also gives what is wrong with the last call's outputs."""
    device, poison = trial.device, trial.poison(HARMLESS)
    arena = trial.first_arena.twin(dict.fromkeys(trial.first_arena.slots, Placement.BARE))

    def prepare() -> Callable[[], object]:
        arena.load(trial.draw, poison)
        return trial.kernel.bound(arena)

    @contextmanager
    def guard() -> Iterator[None]:
        with trial.calling("a timed call", delay=_MOST_DELAY), state.applied(trial.kernel.state), device.stream_kept():
            yield

    samples, result = _samples(device, prepare, guard)
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    outputs = arena.collect(trial.kernel.outputs(arena, result), trial.draw, poison, trial.reference.untouched)
    inputs = [name for name, plan in trial.plan.inputs.items() if plan and not plan.scratch]
    moved = leaves("", [[arena.argument(name) for name in inputs if name in trial.kernel.names], outputs])
    size = sum(_distinct_bytes(leaf) for leaf in moved.values() if isinstance(leaf, Tensor))
    return Timing(median, (high - low) / median, size, copy_rate(device)), problems(trial.reference.judge(outputs))


def _distinct_bytes(tensor: Tensor) -> int:
    return tensor.itemsize * math.prod(
        n if step else min(n, 1) for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


@functools.cache
def copy_rate(device: Device) -> float:
    """Bytes read and written in a second."""
    source = _flush_buffer(device).repeat(4 if device.has_streams else 1)
    copy = functools.partial(torch.zeros_like(source).copy_, source)
    return 2 * source.nbytes / statistics.median(_samples(device, lambda: copy, nullcontext)[0])


@functools.cache
def _flush_buffer(device: Device) -> Tensor:
    """256 MiB: several times any cache."""
    return torch.ones(2**26, dtype=torch.float32, device=device.torch)


def _samples(
    device: Device, prepare: Callable[[], Callable[[], object]], guard: Callable[[], AbstractContextManager[None]]
) -> tuple[list[float], object]:
    """Times in seconds, and what the last call gave."""
    samples: list[float] = []
    host, deadline = 0.0, time.monotonic() + _BUDGET
    while len(samples) <= _LEAST or (len(samples) <= _MOST and time.monotonic() < deadline):
        call, result = prepare(), None  # freeing the last result is no part of the call
        _flush_buffer(device).sum()  # by reading: lines left dirty would be written back in the kernel's time
        events = [device.module.Event(enable_timing=True) for _ in range(2 * device.has_streams)]
        with guard():
            if events:
                device.delay(min(2e-4 + 2 * host, _MOST_DELAY))  # so that all is queued before the clock starts
                events[0].record()
            start = time.perf_counter()
            result = call()
            host = min(host or math.inf, time.perf_counter() - start)  # a call that waits includes the delay
            if events:
                events[1].record()
            device.synchronize()
        seconds = events[0].elapsed_time(events[1]) / 1000 if events else time.perf_counter() - start
        samples.append(max(seconds, 1e-9))
    return samples[1:], result  # the first measured the host's time
