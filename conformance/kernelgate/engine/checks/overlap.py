"""Two calls on different data are each right: queued on one stream with no wait between, and on two streams at once."""

from collections.abc import Iterator
from dataclasses import replace

from kernelgate.engine.calls.delaying import NO_DELAY_WAS_ENOUGH, first_delay
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Difference
from kernelgate.engine.checks.overlapping import Call, Trial
from kernelgate.engine.device import capacity
from kernelgate.engine.memory.arena import Arena, Draw
from kernelgate.engine.outcomes import NotRun, Skip
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import INCONCLUSIVE

_IN_A_QUEUE = (
    "of two calls that are queued on one stream with no wait between them, one is wrong: "
    "is a staging buffer on the host rewritten while an earlier copy from it is still queued?"
)
_ON_TWO_STREAMS = (
    "of two calls that run on two streams at once, one is wrong: do they share a workspace, a counter or a buffer?"
)
_TIMES = 8  # on two streams. Short launches can miss each other, most of all on a GPU that other processes use


def check(harness: Harness) -> Iterator[Finding]:
    harness.baseline.require_no_stray_write()
    try:
        yield from _trials(harness)
    except Exception as error:
        if not (isinstance(error, Skip) or capacity.is_out_of_memory(error)):
            raise
        raise NotRun(f"{INCONCLUSIVE}: there is too little memory for two calls at once") from None


def _trials(harness: Harness) -> Iterator[Finding]:
    device, others = harness.device, [other.seen for other in harness.baseline.on_other_data]
    other = next((seen for seen in others if seen.data.plan), others[0])  # the least like the case's
    first = Call(*_apart(harness), device.side_stream, harness.first.seen)
    behind = Call(other.data, harness.arena, device.side_stream, other)
    beside = behind._replace(stream=device.second_side_stream)

    # Most kernels need just one attempt, with both arrangements in it. The rest tells them apart.
    is_stateful, is_large, suspicion = harness.plan.is_stateful, capacity.is_large(harness.plan), None
    if not (harness.is_thorough or is_stateful or is_large or any(buffer.is_alive for buffer in device.kept_buffers)):
        third = behind._replace(arena=_to_share(harness), is_judged=False)
        suspicion, is_conclusive = Trial(harness, [first, beside, third]).attempt(*first_delay(harness, calls=3))
        if is_conclusive and not suspicion:
            return

    # What a stateful kernel stages for one call, it stages in one object.
    ahead = first._replace(data=harness.data, arena=harness.arena) if is_stateful else first
    queue = Trial(harness, [ahead, behind], takes_turns=is_stateful)
    if (attempt := queue.run()).difference:
        yield _finding(harness, queue, attempt.difference, "wrong_in_a_queue", _IN_A_QUEUE)
        return
    # The second call may rightly wait for the first, before it reuses that one's staging buffer.
    is_conclusive = attempt.outlasted_host or queue.began_all_in_time
    at_once = Trial(harness, [first, beside])
    for _ in range(1 if is_large else _TIMES):
        if not is_conclusive or (attempt := at_once.run()).difference:
            break
        is_conclusive = attempt.outlasted_host
    if difference := attempt.difference or suspicion:
        yield _finding(harness, at_once, difference, "wrong_at_once", _ON_TWO_STREAMS)
    elif not is_conclusive:
        raise NotRun(NO_DELAY_WAS_ENOUGH)


def _finding(harness: Harness, trial: Trial, difference: Difference, kind: str, headline: str) -> Finding:
    harness.baseline.require_steady()
    if any(Trial(harness, [call]).run().difference for call in trial.calls):
        raise NotRun("even one call alone on a side stream is wrong")
    return difference.finding("overlap", kind, headline)


def _apart(harness: Harness) -> tuple[Draw, Arena]:
    """The case's data at other addresses. The implementation's objects may hold a workspace, so get new ones."""
    plan = harness.plan
    if plan.is_stateful or any(map(harness.arena.is_object, plan.prepared)):
        twin = harness.neighbour(plan)
        return replace(twin.data, untouched=harness.data.untouched), twin.arena
    return harness.data, harness.spare_arena or harness.arena.twin()


def _to_share(harness: Harness) -> Arena:
    """For a call beside one that has the harness's own arena. Two calls may read the same tensors."""
    is_only_read = not (harness.arena.writable or harness.damage or "inputs" in harness.plan.skip_checks)
    return harness.arena if is_only_read else harness.arena.twin()
