"""Repeat a trial with ever longer delays, until one outlasts the host's queueing of the calls behind it."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Difference, Observation
from kernelgate.model.verdict import INCONCLUSIVE, duration

_SLACK, _LEAST_MARGIN, _MOST_DELAY = 1.5e-4, 5e-5, 2.0  # seconds
_LEAST_ATTEMPTS, _LONG_ENOUGH = 3, 0.05  # a busy host is given this many attempts, and a delay of this many seconds

NO_DELAY_WAS_ENOUGH = (
    f"{INCONCLUSIVE}: CUDA_LAUNCH_BLOCKING is set, so every launch waits for the device; unset it"
    if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
    else f"{INCONCLUSIVE}: no delay outlasted the call; does the kernel wait for the device, "
    f"or take over {duration(_MOST_DELAY)} on the host?"
)


class Attempt(NamedTuple):
    difference: Difference | None
    outlasted_host: bool


class Delay(NamedTuple):
    seconds: float
    margin: float  # the seconds that the device needs after the host has queued its calls


def first_delay(harness: Harness, calls: int = 1) -> Delay:
    return delay_to_cover(harness, harness.baseline.reruns, calls)


def delay_to_cover(harness: Harness, timed: Sequence[Observation], calls: int = 1, is_roomy: bool = True) -> Delay:
    """Long enough for the host to queue this many calls like the quickest of `timed`."""
    quickest = min(timed, key=lambda seen: seen.seconds)
    margin = min(_LEAST_MARGIN + 1.5 * quickest.seconds_waited, _MOST_DELAY / 2)
    room = 4 if is_roomy and harness.device.can_end_delays else 1  # time that is not needed then costs nothing
    return Delay(min(room * (_SLACK + calls * quickest.seconds + margin), _MOST_DELAY), margin)


def try_until_conclusive(harness: Harness, attempt: Callable[[float, float], Attempt], calls: int = 1) -> Attempt:
    """`attempt` gets the parts of a Delay."""
    seconds, margin = first_delay(harness, calls)
    attempts = 0
    while True:
        result = attempt(seconds, margin)
        attempts += 1
        has_tried_enough = seconds == _MOST_DELAY or (attempts >= _LEAST_ATTEMPTS and seconds >= _LONG_ENOUGH)
        if result.difference or result.outlasted_host or has_tried_enough:
            return result
        seconds = min(4 * seconds, _MOST_DELAY)
