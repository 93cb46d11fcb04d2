"""On a side stream, the result is right when it is read at once on that stream.

Work on a wrong stream may run too early or too late, so there is a call to expose each. Both rest on a delay, and
prove something only if the delay is still running when the host has queued all the work, and the device has had time
to do what the delay does not hold back.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from kernelgate.execution.delaying import NO_DELAY_WAS_ENOUGH, Attempt, try_until_conclusive
from kernelgate.execution.harness import Harness
from kernelgate.execution.outcomes import NotRun
from kernelgate.findings import Finding

_TOO_EARLY = (
    "with its inputs produced late on a side stream, the result is wrong: "
    "is all its work on the current stream, or joined to it?"
)
_TOO_LATE = (
    "with other streams held back, the result is wrong when read at once: "
    "does the current stream wait for all its work?"
)

# Starts a delay of some seconds, and gives the event that marks its end.
Arrangement = Callable[[Harness, float], Any]


def check(harness: Harness) -> Iterator[Finding]:
    is_conclusive = True
    for arrange, kind, headline in (
        (_delay_the_inputs, "runs_too_early", _TOO_EARLY),
        (_delay_other_streams, "runs_too_late", _TOO_LATE),
    ):
        attempt = try_until_conclusive(harness, functools.partial(_attempt, harness, arrange))
        if attempt.difference:
            harness.baseline.require_steady()
            yield attempt.difference.finding("stream", kind, headline)
            return
        is_conclusive &= attempt.outlasted_host
    if not is_conclusive:
        raise NotRun(NO_DELAY_WAS_ENOUGH)


def _delay_the_inputs(harness: Harness, seconds: float) -> Any:
    """Until the delay ends, the inputs hold other data."""
    device = harness.device
    harness.arena.load(harness.baseline.on_other_data[0].seen.data, harness.poison())
    device.synchronize()
    return device.start_delay(device.side_stream, seconds)


def _delay_other_streams(harness: Harness, seconds: float) -> Any:
    device = harness.device
    others = device.pooled_streams
    end = device.start_delay(device.default_stream, seconds)
    for stream in others:
        stream.wait_event(end)
    return end


def _attempt(harness: Harness, arrange: Arrangement, seconds: float, margin: float) -> Attempt:
    device = harness.device
    with harness.on_side_stream():
        harness.plan_for(harness.data)
        harness.journal.engine_stage("starting a delay on the device")
        end = arrange(harness, seconds)
        pending = harness.launch(harness.data, "a call on a side stream", extra_seconds=seconds)
        pending.read_now()
        outlasted_host = device.finish_delay(end, margin)
        seen = pending.observe()
        if not (difference := harness.compare(seen)):
            harness.spoil(seen.copies)
            harness.spoil(seen.live_outputs)
    return Attempt(difference, outlasted_host)
