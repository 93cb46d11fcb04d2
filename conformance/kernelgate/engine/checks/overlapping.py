"""Queue some calls behind a gate, which is a delay that their streams wait for, and release them together.

A trial proves something only if the gate is still shut when the host has queued them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernelgate.engine.calls.delaying import Attempt, try_until_conclusive
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Difference, Observation
from kernelgate.engine.calls.pending import Pending, Watch
from kernelgate.engine.memory.arena import Arena, Draw

_AT_ONCE = 2e-5  # seconds until the gate opens


class Call(NamedTuple):
    data: Draw
    arena: Arena
    stream: Any
    like: Observation  # the plain call on the same values
    is_judged: bool = True


class Trial:
    def __init__(self, harness: Harness, calls: Sequence[Call], takes_turns: bool = False) -> None:
        """With `takes_turns`, the calls have one stream and one arena, so each is loaded and read in its turn."""
        self.harness, self.calls, self.takes_turns = harness, calls, takes_turns
        self.plans_first = not takes_turns
        self.began_all_in_time = False

    def run(self) -> Attempt:
        attempt = try_until_conclusive(self.harness, self.attempt, len(self.calls))
        if not (attempt.difference or attempt.outlasted_host or self.began_all_in_time or self.plans_first):
            self.plans_first = True  # a plan step may rightly wait for the device
            return self.run()
        return attempt

    def attempt(self, seconds: float, _: float) -> Attempt:
        harness, device = self.harness, self.harness.device
        early = [self._loaded(call) for call in self.calls[: 1 if self.takes_turns else None]]
        for pending in early:
            if self.plans_first:
                pending.run_step()
            else:
                pending.arena.planned = None
        device.synchronize()
        harness.journal.engine_stage("starting a delay on the device")
        gate = device.start_delay(device.gate_stream, seconds)
        for stream in {call.stream for call in self.calls}:
            stream.wait_event(gate)

        started = []
        with device.stream_kept():
            for call in self.calls:
                self.began_all_in_time = device.is_pending(gate)
                device.module.set_stream(call.stream)
                started.append((early.pop(0) if early else self._loaded(call)).start(extra_seconds=seconds))
                if self.takes_turns or harness.baseline.overwritten:
                    started[-1].read_now()
        outlasted_host = device.finish_delay(gate, _AT_ONCE)
        if not (difference := self._first_difference(started)):
            for pending in started:
                harness.spoil({name: pending.live_outputs[name] for name in harness.kernel.returned})
            device.synchronize()  # their memory is about to be free for the streams that allocated it
        return Attempt(difference, outlasted_host)

    def _loaded(self, call: Call) -> Pending:
        return self.harness.loaded(call.data, "one of two calls at once", call.like.poison, call.arena, Watch.NOTHING)

    def _first_difference(self, started: Sequence[Pending]) -> Difference | None:
        for call, pending in zip(self.calls, started, strict=True):
            seen = replace(pending.observe(), data=call.like.data) if call.is_judged else None
            if seen and (difference := self.harness.compare(seen)):
                return difference
        return None
