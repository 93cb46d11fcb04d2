"""Repeated calls do not keep taking device memory.

One call shows that most kernels take none. One that does is called until it stops, since a bounded cache is no leak.
"""

import gc
import statistics
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from kernelgate.execution.device import capacity
from kernelgate.execution.device.devices import Device
from kernelgate.execution.device.usage import free_bytes, usage
from kernelgate.execution.harness import Harness
from kernelgate.execution.memory.pages import Placement
from kernelgate.execution.outcomes import NotRun
from kernelgate.execution.pending import Watch
from kernelgate.findings import Finding
from kernelgate.verdict import INCONCLUSIVE

_ROUNDS = (8, 16, 32, 64, 128, 256, 512, 1024)  # calls
_PAGE, _LEAST_PAGES = 2 << 20, 4  # the driver takes memory in these. Fewer in a round may be another process's
_FILLS_PAGES = 128  # calls. Small allocations share pages, so it takes this many to see them
_MOST_BYTES, _MOST_SECONDS, _ENOUGH_CALLS = 4 << 30, 20.0, 24


class _Round(NamedTuple):
    calls: int
    taken: int  # bytes
    is_exact: bool = True  # otherwise it is read from the whole device

    @property
    def shows_an_end(self) -> bool:
        return not self.taken and (self.is_exact or self.calls >= _FILLS_PAGES)

    def bears_out(self, before: "_Round") -> bool:
        """Whether this much was surely taken by the kernel: other processes do not keep in step with its calls."""
        rate, earlier = self.taken / self.calls, before.taken / before.calls
        return self.is_exact or 0 < earlier / 2 <= rate <= 2 * earlier


def check(harness: Harness) -> Iterator[Finding]:
    harness.baseline.require_no_stray_write()
    if not _takes_any(harness):
        return
    room = min(_MOST_BYTES, (free_bytes(harness.device) or 4 * _MOST_BYTES) // 4)
    deadline, calls, taken, latest = time.monotonic() + _MOST_SECONDS, 0, 0, _Round(1, 0)
    for count in _ROUNDS:
        previous, latest = latest, _round(harness, count)
        if latest.shows_an_end:
            return
        calls, taken = calls + count, taken + latest.taken
        is_out_of_room = taken + 2 * latest.taken > room and (calls >= _ENOUGH_CALLS or taken > room)
        if is_out_of_room or time.monotonic() > deadline:
            break
    harness.device.needs_restart = True  # which gives the memory back
    figures = f"{calls:,} calls took {taken:,} bytes of device memory, about {taken // calls:,} each"
    if taken <= _MOST_BYTES and (calls < _ENOUGH_CALLS or not latest.bears_out(previous)):
        raise NotRun(f"{INCONCLUSIVE}: {figures}, and there was no room or time to see whether that goes on")
    yield Finding("leak", "leaked_memory", None, f"{figures}, and it was still growing: is a buffer never freed?")


def _takes_any(harness: Harness) -> bool:
    was_collecting = gc.isenabled()
    gc.disable()  # freeing some earlier garbage would hide what the call takes
    try:
        before = usage(harness.device)
        for _ in range(_ROUNDS[0] if harness.is_thorough else 1):
            _call(harness)
        return usage(harness.device) != before
    finally:
        if was_collecting:
            gc.enable()


def _round(harness: Harness, calls: int) -> _Round:
    device, drops = harness.device, list[int]()
    gc.collect()
    before = usage(device)
    for left in reversed(range(calls)):
        # Waiting is slow on a shared GPU. The last two calls wait, since torch puts off some frees until it can.
        _call(harness, _noting_the_drop(device, drops), waits=left % 16 < 2)
    gc.collect()
    after = usage(device)
    if after.own_bytes > before.own_bytes or after.driver_allocations - before.driver_allocations < calls // 2:
        return _Round(calls, max(after.own_bytes - before.own_bytes, 0))
    # A leak takes some in most calls, or single pages steadily.
    pages = drops.count(_PAGE) - drops.count(-_PAGE)
    taken = max(calls * statistics.median_low(drops), pages * _PAGE if pages >= _LEAST_PAGES else 0)
    return _Round(calls, taken, is_exact=False)


@contextmanager
def _noting_the_drop(device: Device, drops: list[int]) -> Iterator[None]:
    """In the device's free memory, over as short a time as can be."""
    before = free_bytes(device) or 0
    yield
    drops.append(before - (free_bytes(device) or 0))


def _call(harness: Harness, around: AbstractContextManager[object] | None = None, waits: bool = True) -> None:
    """On new tensors in ordinary memory, so that it shows if the kernel holds on to its arguments."""
    arena = harness.arena
    arena.planned = None
    if not capacity.is_large(harness.plan):
        placement = Placement.GUARDED if "bounds" in harness.plan.skip_checks else Placement.BARE
        arena = arena.twin(dict.fromkeys(arena.slots, placement))
    pending = harness.launch(harness.data, "one of many calls", arena=arena, watch=Watch.NOTHING, around=around)
    if waits:
        pending.wait()
