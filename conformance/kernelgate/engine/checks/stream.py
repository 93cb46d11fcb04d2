"""On a side stream, the result is right when it is read at once on that stream.

Work on a wrong stream may run too early or too late, so there is a call to expose each. Both rest on a delay, and
prove something only if the delay is still running when the host has queued all the work, and the device has had time
to do what the delay does not hold back.

The first call also exposes a launch that starts before the one ahead of it has ended, and does not wait for it.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernelgate.engine.calls.delaying import NO_DELAY_WAS_ENOUGH, Attempt, try_until_conclusive
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.checks import early_launch
from kernelgate.engine.outcomes import NotRun
from kernelgate.model.findings import Finding

_TOO_EARLY = (
    "with its inputs produced late on a side stream, the result is wrong: "
    "is all its work on the current stream, or joined to it?"
)
_TOO_LATE = (
    "with other streams held back, the result is wrong when read at once: "
    "does the current stream wait for all its work?"
)


class Delayed(NamedTuple):
    end: Any  # the event that marks the delay's end
    before_kernel: Callable[[], None] = lambda: None  # queues what is to run just ahead of the kernel


Arrangement = Callable[[Harness, float], Delayed]  # starts a delay of some seconds


def check(harness: Harness) -> Iterator[Finding]:
    late = early_launch.late_slots(harness)
    too_early = _try(harness, functools.partial(_delay_the_inputs, late))
    if too_early.difference:
        harness.baseline.require_steady()
        if not late or _is_wrong_with(harness, []):
            yield too_early.difference.finding("stream", "runs_too_early", _TOO_EARLY)
            return
    too_late = _try(harness, _delay_other_streams)
    if too_late.difference:
        harness.baseline.require_steady()
        yield too_late.difference.finding("stream", "runs_too_late", _TOO_LATE)
    elif too_early.difference:
        touched = [name for name in late if _is_wrong_with(harness, [name])] or late
        yield too_early.difference.finding("stream", "starts_early", early_launch.describe_fault(harness, touched))
    elif not (too_early.outlasted_host and too_late.outlasted_host):
        raise NotRun(NO_DELAY_WAS_ENOUGH)


def _is_wrong_with(harness: Harness, late: list[str]) -> bool:
    return bool(_try(harness, functools.partial(_delay_the_inputs, late)).difference)


def _delay_the_inputs(late: list[str], harness: Harness, seconds: float) -> Delayed:
    """Until the delay ends, the inputs hold other data. For a launch that starts early, the `late` slots still do."""
    device, arena = harness.device, harness.arena
    arena.load(harness.baseline.on_other_data[0].seen.data, harness.poison())
    for name in filter(harness.data.has_values_for, early_launch.constant_slots(harness)):
        arena.slots[name].write(harness.data.values_of(name))
    write_late = early_launch.late_write(harness, late)
    device.synchronize()
    return Delayed(device.start_delay(device.side_stream, seconds), write_late)


def _delay_other_streams(harness: Harness, seconds: float) -> Delayed:
    device = harness.device
    others = device.pooled_streams
    end = device.start_delay(device.default_stream, seconds)
    for stream in others:
        stream.wait_event(end)
    return Delayed(end)


def _try(harness: Harness, arrange: Arrangement) -> Attempt:
    return try_until_conclusive(harness, functools.partial(_attempt, harness, arrange))


def _attempt(harness: Harness, arrange: Arrangement, seconds: float, margin: float) -> Attempt:
    device = harness.device
    with harness.on_side_stream():
        harness.plan_for(harness.data)
        harness.journal.engine_stage("starting a delay on the device")
        delayed = arrange(harness, seconds)
        pending = harness.loaded(harness.data, "a call on a side stream")
        delayed.before_kernel()
        pending.start(extra_seconds=seconds).read_now()
        outlasted_host = device.finish_delay(delayed.end, margin)
        seen = pending.observe()
        if not (difference := harness.compare(seen)):
            harness.spoil(seen.copies)
            harness.spoil(seen.live_outputs)
    return Attempt(difference, outlasted_host)
