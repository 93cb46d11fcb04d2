"""The checks `stream` and `graph`."""

import contextlib
import warnings
from collections.abc import Iterator

from kernelgate.execution import memory
from kernelgate.execution.differences import Outputs
from kernelgate.execution.outcomes import NotRun
from kernelgate.execution.poison import NAN, spoil
from kernelgate.execution.trial import Trial
from kernelgate.verdict import Stage

_LEAST_DELAY, _MOST_DELAY = 2e-4, 2.0  # seconds
_ATTEMPTS = 3


def stream(trial: Trial) -> Iterator[str]:
    """Work on a wrong stream may run too early or too late, so there is a call to expose each."""
    if not trial.device.has_streams:
        raise NotRun(f"{trial.device.torch.type} has no streams")
    if problem := _delayed(trial, late_inputs=True):
        yield (
            "with its inputs produced late on a side stream, the result is wrong: "
            f"is all its work on the current stream, or joined to it?\n{problem}"
        )
    elif problem := _delayed(trial, late_inputs=False):
        yield (
            "with other streams held back, the result is wrong when read at once: "
            f"does the current stream wait for all its work?\n{problem}"
        )


def _delayed(trial: Trial, late_inputs: bool) -> str | None:
    seconds = min(_LEAST_DELAY + 2 * min(result.seconds for result in trial.reruns), _MOST_DELAY)
    for _ in range(_ATTEMPTS):
        problem, outlasted = _call_with_delay(trial, late_inputs, seconds)
        if problem or outlasted or seconds > _MOST_DELAY / 4:
            return problem
        seconds *= 4  # the host was slower than the delay, so this call proved little
    return None  # the kernel waits for the device itself


def _call_with_delay(trial: Trial, late_inputs: bool, seconds: float) -> tuple[str | None, bool]:
    """What was wrong, and whether the delay lasted until all the work was queued."""
    device, module, arena, poison = trial.device, trial.device.module, trial.arena, trial.poison()
    side, others = device.side_stream, device.other_streams
    arena.load(trial.other if late_inputs else trial.draw, poison)
    device.synchronize()
    with trial.calling(label := "a call on a side stream", "stream", seconds):
        over = module.Event()
        with device.on(delayed := side if late_inputs else device.default_stream):
            device.delay(seconds)
            over.record(delayed)
        for held in () if late_inputs else others:
            held.wait_event(over)
        with device.on(side):
            if late_inputs:
                arena.load(trial.draw, poison)
            outputs = arena.collect(own := trial.invoke(arena), trial.draw, poison, trial.reference.untouched)
        outlasted = not over.query()
        # On a GPU that processes share, the delay can spin for minutes. That is no hang of the kernel's.
        limit = min(trial.settings.timeout, 10) + 10 * seconds
        trial.announce(Stage("kernelgate's own delay on the device", limit=limit, try_again=True))
        over.synchronize()
        trial.announce(Stage(label, True, trial.settings.timeout, "stream"))
    if not (problem := trial.disagreement(outputs, trial.first.outputs)):
        # Freed, these would lend the right answer to a later call that does not write its own in time.
        for tensor in (*outputs.values(), *own.values()):
            spoil(tensor, NAN)
    return problem, outlasted


def graph(trial: Trial) -> Iterator[str]:
    device, arena = trial.device, trial.arena
    if not device.graph_class:
        raise NotRun(f"{device.torch.type} has no graphs")
    trial.on_other  # noqa: B018 (made on the default stream, whichever checks are skipped)
    device.synchronize()
    with device.on(device.side_stream):
        # A kernel may set up a new stream in ways that cannot be captured, and may carry data over from
        # its last call. The stream check has done the first, and the replay on other data shows the second.
        if "stream" in trial.plan.skip_checks or not trial.bitwise:
            trial.call(arena, trial.other, trial.poison(), "a call before capture", "graph")
        arena.load(trial.other, trial.poison())
        device.synchronize()
        memory.release()  # torch cannot free its cache during a capture
        outputs, empty = _capture(trial)
        for number, other in enumerate((False, True, False), 1):
            if problem := _replay(trial, outputs, other):
                data = "that data" if other else "this case's data"
                hint = "; the graph is empty, so the kernel did not launch on the capturing stream" * empty
                yield f"captured on other data, replay {number} on {data} is wrong{hint}\n{problem}"
                return


def _replay(trial: Trial, outputs: Outputs, other: bool) -> str | None:
    draw, poison = (trial.other, trial.on_other.poison) if other else (trial.draw, trial.poison())
    for name in trial.kernel.returned:
        spoil(outputs[name], NAN)
    trial.arena.load(draw, poison)
    with trial.calling("a graph's replay", "graph"):
        trial.device.last_graph.replay()
    replayed = trial.arena.collect(outputs, draw, poison, trial.reference.untouched)
    return trial.other_disagreement(replayed) if other else trial.disagreement(replayed, trial.first.outputs)


def _capture(trial: Trial) -> tuple[Outputs, bool]:
    """Make `last_graph`. Gives the tensors that a replay writes, and whether nothing was captured."""
    device = trial.device
    assert device.graph_class
    captured = device.graph_class()
    device.capture_failed = True
    with trial.calling("graph capture", "graph"), warnings.catch_warnings(record=True, action="always") as notes:
        captured.capture_begin(pool=device.last_graph and device.last_graph.pool())
        try:
            outputs = trial.invoke(trial.arena)
        except BaseException:
            with contextlib.suppress(RuntimeError):
                captured.capture_end()
            raise
        captured.capture_end()
    device.capture_failed, device.last_graph = False, captured
    return outputs, any("is empty" in str(note.message) for note in notes or ())
