"""On a side stream, the result is right when it is read at once on that stream.

Work on a wrong stream may run too early or too late, so there is a call to expose each. Both rest on a delay, and
prove something only if the delay is still running when the host has queued all the work, and the device has had time
to do what the delay does not hold back.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernelgate.execution.harness import Harness
from kernelgate.execution.memory.poison import NAN, spoil
from kernelgate.execution.observations import Difference
from kernelgate.execution.outcomes import NotRun
from kernelgate.findings import Finding
from kernelgate.verdict import INCONCLUSIVE, duration

_SLACK, _LEAST_MARGIN, _MOST_DELAY = 1.5e-4, 5e-5, 2.0  # seconds
_LEAST_ATTEMPTS, _LONG_ENOUGH = 3, 0.05  # a busy host is given this many attempts, and a delay of this many seconds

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


class _Attempt(NamedTuple):
    difference: Difference | None
    outlasted_host: bool


def check(harness: Harness) -> Iterator[Finding]:
    is_conclusive = True
    for arrange, kind, headline in (
        (_delay_the_inputs, "runs_too_early", _TOO_EARLY),
        (_delay_other_streams, "runs_too_late", _TOO_LATE),
    ):
        attempt = _try_until_conclusive(harness, arrange)
        if attempt.difference:
            harness.baseline.require_steady()
            yield attempt.difference.finding("stream", kind, headline)
            return
        is_conclusive &= attempt.outlasted_host
    if not is_conclusive:
        raise NotRun(
            f"{INCONCLUSIVE}: no delay outlasted the call; does the kernel wait for the device, "
            f"or take over {duration(_MOST_DELAY)} on the host?"
        )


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


def _try_until_conclusive(harness: Harness, arrange: Arrangement) -> _Attempt:
    quickest = min(harness.baseline.reruns, key=lambda seen: seen.seconds)
    margin = min(_LEAST_MARGIN + 1.5 * quickest.seconds_waited, _MOST_DELAY / 2)
    room = 4 if harness.device.can_end_delays else 1  # time that is not needed then costs nothing
    seconds = min(room * (_SLACK + quickest.seconds + margin), _MOST_DELAY)
    attempts = 0
    while True:
        attempt = _attempt(harness, arrange, seconds, margin)
        attempts += 1
        has_tried_enough = seconds == _MOST_DELAY or (attempts >= _LEAST_ATTEMPTS and seconds >= _LONG_ENOUGH)
        if attempt.difference or attempt.outlasted_host or has_tried_enough:
            return attempt
        seconds = min(4 * seconds, _MOST_DELAY)


def _attempt(harness: Harness, arrange: Arrangement, seconds: float, margin: float) -> _Attempt:
    """`margin` is the time that the device needs after the host has queued the call."""
    device = harness.device
    harness.journal.engine_stage("starting a delay on the device")
    with harness.on_side_stream():
        end = arrange(harness, seconds)
        pending = harness.launch(harness.data, "a call on a side stream", extra_seconds=seconds)
        pending.read_now()
        outlasted_host = device.finish_delay(end, margin)
        seen = pending.observe()
        if not (difference := harness.compare(seen)):
            # Once freed, these would lend the right answer to a later call that does not write its own in time.
            for tensor in (*seen.copies.values(), *seen.live_outputs.values()):
                spoil(tensor, NAN)
    return _Attempt(difference, outlasted_host)
