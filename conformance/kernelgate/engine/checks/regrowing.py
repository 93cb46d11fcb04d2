"""The part of `graph` that looks for a workspace which is regrown while a graph still points to it."""

from collections.abc import Iterator

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Replay, Watch
from kernelgate.engine.device import capacity
from kernelgate.engine.memory.freed import FreedMemory
from kernelgate.engine.memory.poison import NAN
from kernelgate.engine.outcomes import CallFailed, Skip
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.model.findings import Finding, Kind

_AFTER = "after an eager call on a larger shape"
_CAUSE = "Is a workspace or a table regrown while a captured graph still points to it?"


def replay_after_a_larger_call(harness: Harness, replay: Replay) -> Iterator[Finding]:
    """Whatever that call freed is poisoned, as its next owner would overwrite it."""
    if harness.baseline.shares_an_object:
        return
    # A workspace that stays grown would hide this fault from later cases, so those then get a new process.
    device, inherited = harness.device, harness.inherited_buffers.keys()
    kept = device.live_buffers().keys()
    freed = FreedMemory(device) if harness.is_larger_call_due() else None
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


def _call_larger(harness: Harness) -> str | None:
    """Gives its shapes. That call is not judged, and may be refused. If it crashes, the case runs again without it."""
    try:
        with harness.journal.at_stake():
            if not (larger := harness.larger()):
                return None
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
