"""Repeated calls do not keep taking device memory.

A few calls show that most kernels take none. One that does is called until it stops, since a bounded cache is no leak.
"""

import gc
import time
from collections.abc import Iterator

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.device import capacity
from kernelgate.engine.device.usage import bytes_outside_torch, free_bytes, usage
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.outcomes import NotRun
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import INCONCLUSIVE

_ROUNDS = (8, 16, 32, 64, 128, 256, 512, 1024)  # calls
_SECOND_LOOK = 64  # calls. With 32 KiB each, they fill a page of the driver's
_MOST_BYTES, _MOST_SECONDS, _ENOUGH_CALLS = 4 << 30, 20.0, 24


def check(harness: Harness) -> Iterator[Finding]:
    harness.baseline.require_no_stray_write()
    # The first calls on ordinary memory may fill a cache, or make torch or the driver take some. So look twice: the
    # rounds need full collections and scans of addresses, which cost far more than small calls.
    if not all(_takes_any(harness) for _ in range(1 if capacity.is_large(harness.plan) else 2)):
        return
    room = min(_MOST_BYTES, (free_bytes(harness.device) or 4 * _MOST_BYTES) // 4)
    deadline, calls, taken = time.monotonic() + _MOST_SECONDS, 0, 0
    for planned in _ROUNDS:
        count, latest = _round(harness, planned)
        if not latest:
            return
        calls, taken = calls + count, taken + latest
        is_out_of_room = taken + 2 * latest > room and (calls >= _ENOUGH_CALLS or taken > room)
        if is_out_of_room or time.monotonic() > deadline:
            break
    harness.device.needs_restart = True  # which gives the memory back
    figures = f"{calls:,} calls took {taken:,} bytes of device memory, about {taken // calls:,} each"
    if taken <= _MOST_BYTES and calls < _ENOUGH_CALLS:
        raise NotRun(f"{INCONCLUSIVE}: {figures}, and there was no room or time to see whether that goes on")
    yield Finding("leak", "leaked_memory", None, f"{figures}, and it was still growing: is a buffer never freed?")


def _takes_any(harness: Harness) -> bool:
    """Collects only young objects, which is quick. With the collector off, all that these calls make stays young."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        gc.collect(0)  # freeing this garbage later would hide what the calls take
        before = usage(harness.device)
        _calls(harness, _ROUNDS[0])
        gc.collect(0)
        return usage(harness.device) != before
    finally:
        if was_collecting:
            gc.enable()


def _round(harness: Harness, calls: int) -> tuple[int, int]:
    """The calls that were made, and the bytes that they took.

    The count of the driver's allocations can overlook a page of small ones. So a kernel that asks the driver for
    memory, and seems to keep none, gets more calls.
    """
    asked = usage(harness.device).driver_allocations
    taken = _taken_by(harness, calls)
    if taken or usage(harness.device).driver_allocations == asked or capacity.is_large(harness.plan):
        return calls, taken
    return calls + _SECOND_LOOK, _taken_by(harness, _SECOND_LOOK)


def _taken_by(harness: Harness, calls: int) -> int:
    device = harness.device
    gc.collect()
    before, outside = usage(device).own_bytes, bytes_outside_torch(device)
    for left in reversed(range(calls)):
        # Waiting is slow on a shared GPU. The last two calls wait, since torch puts off some frees until it can.
        _calls(harness, 1, waits=left % 16 < 2)
    gc.collect()
    return max(usage(device).own_bytes - before, bytes_outside_torch(device) - outside, 0)


def _calls(harness: Harness, count: int, waits: bool = True) -> None:
    """On new tensors in ordinary memory, so that it shows if the kernel holds on to its arguments."""
    arena = harness.arena
    arena.planned = None
    if not capacity.is_large(harness.plan):
        placement = Placement.GUARDED if "bounds" in harness.plan.skip_checks else Placement.BARE
        arena = arena.twin(dict.fromkeys(arena.slots, placement))
    pending = harness.launch(harness.data, "one of many calls", arena=arena, watch=Watch.NOTHING)
    for _ in range(count - 1):
        pending = pending.again()  # which frees the last call's outputs first
        pending.start()
    if waits:
        pending.wait()
