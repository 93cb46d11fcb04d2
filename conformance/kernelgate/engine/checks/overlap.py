"""Two calls on different data are each right: queued on one stream with no wait between, and on two streams at once.

Calls are queued behind a gate, which is a delay that their streams wait for, and released together. A trial proves
something only if the gate is still shut when the host has queued them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernelgate.engine.calls.delaying import NO_DELAY_WAS_ENOUGH, Attempt, first_delay, try_until_conclusive
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Difference, Observation
from kernelgate.engine.calls.pending import Pending, Watch
from kernelgate.engine.device import capacity
from kernelgate.engine.differences import same_bits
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
_SMALL = 16 << 20  # bytes of a case that has room for the outputs of all those calls at once
_AT_ONCE = 2e-5  # seconds until the gate opens


class _Call(NamedTuple):
    data: Draw
    arena: Arena
    stream: Any
    like: Observation  # the plain call on the same values
    is_judged: bool = True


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
    first = _Call(*_apart(harness), device.side_stream, harness.first.seen)
    behind = _Call(other.data, harness.arena, device.side_stream, other)
    beside = behind._replace(stream=device.second_side_stream)

    # Most kernels need just one gate, with all the calls of both arrangements behind it. The rest tells them apart.
    is_stateful, suspicion = harness.plan.is_stateful, None
    keeps_memory = is_stateful or harness.baseline.holds_results or device.live_buffers()
    if not keeps_memory and harness.arena.case_bytes <= _SMALL:
        last = behind._replace(arena=harness.arena if harness.only_reads() else harness.arena.twin(), is_judged=False)
        burst = _Trial(harness, [*[first, beside] * _TIMES, last])
        suspicion, is_conclusive = burst.attempt(*first_delay(harness, len(burst.calls)))
        if is_conclusive and not suspicion:
            return

    # What a stateful kernel stages for one call, it stages in one object.
    ahead = first._replace(data=harness.data, arena=harness.arena) if is_stateful else first
    queue = _Trial(harness, [ahead, behind], plans_first=not is_stateful)
    if (attempt := queue.run()).difference:
        yield queue.finding(attempt.difference, "wrong_in_a_queue", _IN_A_QUEUE)
        return
    # The second call may rightly wait for the first, before it reuses that one's staging buffer.
    is_conclusive = attempt.outlasted_host or queue.began_all_in_time
    at_once = _Trial(harness, [first, beside])
    for _ in range(1 if capacity.is_large(harness.plan) else _TIMES):
        if not is_conclusive or (attempt := at_once.run()).difference:
            break
        is_conclusive = attempt.outlasted_host
    if attempt.difference:
        yield at_once.finding(attempt.difference, "wrong_at_once", _ON_TWO_STREAMS)
    elif suspicion:
        yield burst.finding(suspicion, "wrong_at_once", _ON_TWO_STREAMS)
    elif not is_conclusive:
        raise NotRun(NO_DELAY_WAS_ENOUGH)


def _apart(harness: Harness) -> tuple[Draw, Arena]:
    """The case's data at other addresses. The implementation's objects may hold a workspace, so get new ones."""
    plan = harness.plan
    if plan.is_stateful or any(map(harness.arena.is_object, plan.prepared)):
        twin = harness.neighbour(plan)
        return replace(twin.data, untouched=harness.data.untouched), twin.arena
    return harness.data, harness.spare_arena or harness.arena.twin()


class _Trial:
    def __init__(self, harness: Harness, calls: Sequence[_Call], plans_first: bool = True) -> None:
        """Calls that have one stream and one arena take turns: each is loaded and read in the stream's order."""
        self.harness, self.calls, self.plans_first = harness, calls, plans_first
        self.began_all_in_time = False

    def run(self) -> Attempt:
        attempt = try_until_conclusive(self.harness, self.attempt, len(self.calls))
        if not (attempt.difference or attempt.outlasted_host or self.began_all_in_time or self.plans_first):
            self.plans_first = True  # a plan step may rightly wait for the device
            return self.run()
        return attempt

    def attempt(self, seconds: float, _: float) -> Attempt:
        harness, device = self.harness, self.harness.device
        places = [(call.stream, call.arena) for call in self.calls]
        early = {i: self._loaded(call) for i, call in enumerate(self.calls) if places.index(places[i]) == i}
        for pending in early.values():
            if self.plans_first:
                pending.run_step()
            else:
                pending.arena.planned = None
        device.synchronize()
        harness.journal.engine_stage("starting a delay on the device")
        gate = device.start_delay(device.gate_stream, seconds)
        for stream in {call.stream for call in self.calls}:
            stream.wait_event(gate)

        takes_turns = len(early) < len(self.calls) and (harness.plan.is_stateful or not harness.only_reads())
        started: list[Pending] = []
        with device.stream_kept():
            for i, call in enumerate(self.calls):
                self.began_all_in_time = device.is_pending(gate)
                device.module.set_stream(call.stream)
                like = next((done for done in started if done.arena is call.arena and done.data is call.data), None)
                pending = early.get(i) or (like.again() if like else self._loaded(call))
                started.append(pending.start(extra_seconds=seconds))
                if takes_turns or harness.baseline.overwritten:
                    pending.read_now()
        outlasted_host = device.finish_delay(gate, _AT_ONCE)
        if not (difference := self._first_difference(started)):
            for pending in started:
                harness.spoil({name: pending.live_outputs[name] for name in harness.kernel.returned})
            device.synchronize()  # their memory is about to be free for the streams that allocated it
        return Attempt(difference, outlasted_host)

    def finding(self, difference: Difference, kind: str, headline: str) -> Finding:
        self.harness.baseline.require_steady()
        each_alone = {id(call): [same for same in self.calls if same is call] for call in self.calls}
        if any(_Trial(self.harness, calls).run().difference for calls in each_alone.values()):
            raise NotRun("even one call alone on a side stream is wrong")
        return difference.finding("overlap", kind, headline)

    def _loaded(self, call: _Call) -> Pending:
        return self.harness.loaded(call.data, "one of two calls at once", call.like.poison, call.arena, Watch.NOTHING)

    def _first_difference(self, started: Sequence[Pending]) -> Difference | None:
        """Each look waits for the device, so first see in one look whether all have the plain calls' bits."""
        judged = [(call.like, pending) for call, pending in zip(self.calls, started, strict=True) if call.is_judged]
        started[-1].wait()
        got, wanted = {}, {}
        for i, (like, pending) in enumerate(judged):
            for name, tensor in pending.outputs_so_far.items():
                got[f"{i} {name}"], wanted[f"{i} {name}"] = tensor, like.copies[name]
        if same_bits(got, wanted, {}):
            return None
        differences = (self.harness.compare(replace(pending.observe(), data=like.data)) for like, pending in judged)
        return next(filter(None, differences), None)
