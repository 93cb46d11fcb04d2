"""On a side stream, the result is right when it is read at once on that stream.

Work on a wrong stream may run too early or too late, so there is a call to expose each. Both rest on a delay, and
prove something only if the delay is still running when the host has queued all the work, and the device has had time
to do what the delay does not hold back.

The first call also exposes a launch that starts before the one ahead of it has ended, and does not wait for it.
"""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from kernelgate.engine.calls.delaying import NO_DELAY_WAS_ENOUGH, Attempt, try_until_conclusive
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.memory.slots import Slot
from kernelgate.engine.outcomes import NotRun
from kernelgate.engine.usercode import functions
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.spec.plans import Plan

_TOO_EARLY = (
    "with its inputs produced late on a side stream, the result is wrong: "
    "is all its work on the current stream, or joined to it?"
)
_TOO_LATE = (
    "with other streams held back, the result is wrong when read at once: "
    "does the current stream wait for all its work?"
)
_MUST_WAIT = "With programmatic dependent launch, `griddepcontrol.wait` must come first."
_MOST_WORDS = 1 << 23  # of a tensor that are written late, since that takes a copy of them


class Delayed(NamedTuple):
    end: Any  # the event that marks the delay's end
    before_kernel: Callable[[], None] = lambda: None  # queues what is to run just ahead of the kernel


Arrangement = Callable[[Harness, float], Delayed]  # starts a delay of some seconds


def check(harness: Harness) -> Iterator[Finding]:
    late = _late_slots(harness)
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
        yield too_early.difference.finding("stream", "starts_early", _describe_early_start(harness, touched))
    elif not (too_early.outlasted_host and too_late.outlasted_host):
        raise NotRun(NO_DELAY_WAS_ENOUGH)


def _is_wrong_with(harness: Harness, late: list[str]) -> bool:
    return bool(_try(harness, functools.partial(_delay_the_inputs, late)).difference)


def _delay_the_inputs(late: list[str], harness: Harness, seconds: float) -> Delayed:
    """Until the delay ends, the inputs hold other data. For a launch that starts early, the `late` slots still do."""
    device, arena = harness.device, harness.arena
    arena.load(harness.baseline.on_other_data[0].seen.data, harness.poison())
    for name in _constant_slots(harness):
        if (values := harness.data.values_of(name)) is not None:
            arena.slots[name].write(values)
    write_late = _late_write(harness, late)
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


def _constant_slots(harness: Harness) -> set[str]:
    """Those that no work on the stream writes."""
    names = [name for name in harness.plan.inputs if _is_constant(name, harness.plan)]
    return harness.slots_of(names) - harness.arena.writable.keys()


def _late_slots(harness: Harness) -> list[str]:
    """Those that the launch before the kernel's may still be using. A `plan` step has had its inputs before that."""
    plan, arena = harness.plan, harness.arena
    if not harness.device.can_launch_early:
        return []
    planned = functions.imported(plan.step).names if plan.step else ()
    settled = [name for name, tensor in plan.inputs.items() if tensor and (tensor.scratch or name in planned)]
    spared = _constant_slots(harness) | harness.slots_of(settled)
    return [name for name, slot in arena.slots.items() if name not in spared and slot.layout.span]


def _late_write(harness: Harness, slots: Collection[str]) -> Callable[[], None]:
    """Gives what to queue just before the kernel. A kernel that starts early then finds what the slots hold now."""
    if not slots:
        return lambda: None
    return harness.device.late_writer([_words(harness.arena.slots[name]) for name in slots])


def _describe_early_start(harness: Harness, touched: list[str]) -> str:
    """For a kernel that touches these slots early. Raises NotRun if it may be right to."""
    headline = f"it touches {' and '.join(touched)} before the launch ahead of it on its stream has ended. {_MUST_WAIT}"
    message = f"{headline} {harness.plan.advice.constant}"
    # Of arguments that were given with no declarations, any input but the first may be a weight.
    inputs = [name for name in _late_slots(harness) if name in harness.plan.inputs]
    if harness.plan.given is not None and {*inputs[:1], *harness.arena.writable}.isdisjoint(touched):
        raise NotRun(f"{INCONCLUSIVE}: {message}")
    return message


def _is_constant(name: str, plan: Plan) -> bool:
    """So is an input that is computed from constant ones alone, such as packed weights."""
    if not (tensor := plan.inputs[name]):
        return False
    names = functions.imported(tensor.source).names if tensor.source else ()
    taken = [other for other in names if other != name and plan.inputs.get(other)]
    return tensor.constant or (bool(taken) and all(_is_constant(other, plan) for other in taken))


def _words(slot: Slot) -> Tensor:
    """The tensor's bytes, with the few guard bytes that round them to whole words."""
    return slot.words[slot.start // 8 : -(-slot.end // 8)][:_MOST_WORDS]
