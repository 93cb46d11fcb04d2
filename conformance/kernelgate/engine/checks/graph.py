"""Captured in a graph on other data, the kernel is right on every replay.

Replaying on the data of the capture would prove little: a launch on the wrong stream runs during the capture, and
leaves the right answer behind.

A cached workspace may be reallocated for a larger input while a graph still points to the old one. To test that, the
kernel is called once on a larger shape, and the graph is replayed again.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Replay, Watch
from kernelgate.engine.device import capacity, probes
from kernelgate.engine.device.devices import Device
from kernelgate.engine.device.graphs import Graph
from kernelgate.engine.memory.poison import NAN
from kernelgate.engine.outcomes import CallFailed, KernelRaised, NotRun, Skip
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.model.findings import Finding, Grade, Kind
from kernelgate.model.verdict import INCONCLUSIVE

_AFTER = "after an eager call on a larger shape"
_CAUSE = "Is a workspace or a table regrown while a captured graph still points to it?"


def check(harness: Harness) -> Iterator[Finding]:
    harness.journal.engine_stage("setting up a graph")
    if problem := probes.graph_problem(harness.device):
        raise NotRun(f"{INCONCLUSIVE}: on this device even one of torch's operators fails in a graph: {problem}")
    others = [other.seen for other in harness.baseline.on_other_data]
    # A graph holds the scalars and objects of its capture, so it can replay only data that shares the case's.
    replayable = [seen for seen in others if not harness.kernel.has_own_scalars_in(seen.data)]
    graph = Graph(harness.device)
    with harness.on_side_stream():
        # A kernel may set up a stream that is new to it in ways that cannot be captured.
        if not harness.has_called_on_side_stream:
            harness.launch(harness.data, "a call before capture").wait()
        # It may also carry data over from its last call. A replay on other data shows that, if it can be judged.
        if not (harness.baseline.on_other_data[0].can_be_compared and others[0] in replayable):
            harness.launch(others[-1].data, "a call before capture").wait()
        # Nothing runs during a right capture, so the tensors need not suit the scalars.
        stand_in = replace(others[0].data, own_arguments={})
        if harness.plan.step:  # but that does run
            stand_in = replayable[0].data if replayable else harness.data
        try:
            capture = harness.launch(stand_in, "graph capture", watch=Watch.NOTHING, around=graph.capturing())
        except KernelRaised as error:
            error.grade = Grade.LIMITED
            raise
        capture.wait()
        harness.journal.update(kernels=graph.kernel_names())
        replay = Replay(graph.replay, capture.live_outputs)

        for number, like in enumerate([harness.first.seen, *replayable, harness.first.seen], 1):
            harness.spoil({name: replay.outputs[name] for name in harness.kernel.returned})
            seen = harness.launch(like.data, "a graph's replay", like.poison, replay=replay).observe()
            if difference := harness.compare(seen):
                harness.baseline.require_steady()
                which = "this case's data" if like.data is harness.data else "other data"
                headline = f"captured on other data, replay {number} on {which} is wrong"
                if graph.is_empty:
                    headline += "; the graph is empty, so the kernel did not launch on the capturing stream"
                yield difference.finding("graph", "wrong_replay", headline)
                return
        yield from _replay_after_a_larger_call(harness, replay)


def _replay_after_a_larger_call(harness: Harness, replay: Replay) -> Iterator[Finding]:
    """Whatever that call freed is poisoned, as its next owner would overwrite it."""
    if harness.baseline.shares_an_object:
        return
    # A workspace that stays grown would hide this fault from later cases, so those then get a new process.
    device, inherited = harness.device, harness.inherited_buffers.keys()
    kept = device.live_buffers().keys()
    freed = _FreedMemory(device) if _is_larger_call_due(harness) else None
    if not freed or not (shapes := _call_larger(harness)):
        device.needs_restart |= bool(kept - inherited)
        return
    written, has_freed = 0, False

    def run() -> None:
        """Nothing is allocated in here, so the freed memory stays free."""
        nonlocal written, has_freed
        has_freed = bool(regions := freed.regions())
        for region in regions:
            region.fill_(NAN)
        replay.run()
        written = sum(int((region.cpu() != NAN).sum()) for region in regions)

    harness.spoil({name: replay.outputs[name] for name in harness.kernel.returned})
    label, watched = f"a graph's replay {_AFTER}", replay._replace(run=run)
    seen = harness.launch(harness.data, label, watch=Watch.NOTHING, replay=watched).observe()
    difference = None if written else harness.compare(seen)
    has_regrown_unseen = kept - inherited and inherited - kept and not has_freed  # in this case's own calls
    device.needs_restart |= bool(written or difference or has_regrown_unseen)
    if written:
        message = f"{_AFTER} ({shapes}), a replay wrote {written:,} bytes of memory that the call had freed. {_CAUSE}"
        yield Finding("graph", "freed_memory", None, message)
    elif difference:
        harness.baseline.require_steady()
        yield difference.finding("graph", "freed_memory", f"{_AFTER} ({shapes}), a replay is wrong. {_CAUSE}")


def _is_larger_call_due(harness: Harness) -> bool:
    """In a caller's process a crash would be theirs too, so the kernel must have made a buffer that it could regrow."""
    if not harness.settings.in_process:
        return harness.plan.neighbours.larger is not None
    has_new_buffers = harness.device.live_buffers().keys() - harness.inherited_buffers.keys()
    return bool(has_new_buffers) and not harness.baseline.overwritten


def _call_larger(harness: Harness) -> str | None:
    """Gives its shapes. That call is not judged, and may be refused. If it crashes, the case runs again without it."""
    try:
        with harness.journal.at_stake():
            if not (larger := harness.larger()):
                return None
            with harness.tuning.taking_the_turns_of(larger.plan):
                larger.launch(larger.data, "a call on a larger shape", watch=Watch.NOTHING).wait()
    except (CallFailed, OracleError, SpecError, Skip) as error:
        if isinstance(error, CallFailed) and error.kind == Kind.RESIZED_BUFFER:
            raise
        if harness.device.has_faulted():
            raise OracleError(f"the device faulted on a larger shape: {error}") from None
        return None
    except Exception as error:
        if capacity.is_out_of_memory(error):
            return None
        raise
    return ", ".join(f"{name} {list(slot.layout.shape)}" for name, slot in larger.arena.slots.items())


class _FreedMemory:
    """The device memory that was in use when this was made, and has been freed since."""

    def __init__(self, device: Device) -> None:
        self.device = device
        # The engine holds the memory of a guarded buffer, so torch does not see the wrapper let go of it.
        self._guarded = [buffer for buffer in device.kept_buffers if buffer.is_alive]
        self._in_use = list(_blocks(device, in_use=True))

    def regions(self) -> list[Tensor]:
        """As bytes. They belong to nobody, and may be used only until something is allocated."""
        regions = [buffer.raw[buffer.start : buffer.end] for buffer in self._guarded if not buffer.is_alive]
        for free in _blocks(self.device, in_use=False):
            shared = (range(max(free.start, used.start), min(free.stop, used.stop)) for used in self._in_use)
            regions += [_bytes_at(addresses, self.device.torch) for addresses in shared if addresses]
        return regions


def _blocks(device: Device, in_use: bool) -> Iterator[range]:
    """The addresses in torch's CUDA cache. A graph's own pool is left out, since nothing else can get that memory."""
    segments: list[dict[str, Any]] = []
    with suppress(RuntimeError):  # the allocator `cudaMallocAsync` keeps no such record
        segments = torch.cuda.memory_snapshot() if device.kind == "cuda" else []
    for segment in segments:
        if segment["device"] == device.torch.index and not any(segment["segment_pool_id"]):
            start = segment["address"]
            for block in segment["blocks"]:
                if (block["state"] == "active_allocated") == in_use:
                    yield range(start, start + block["size"])
                start += block["size"]


def _bytes_at(addresses: range, device: torch.device) -> Tensor:
    interface = {"shape": (len(addresses),), "typestr": "|u1", "data": (addresses.start, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)
