"""The checks. Each yields a message for what it finds wrong, or raises NotRun.

`run` is not in the table: it fails when any call that these make goes wrong.
"""

import functools
from collections.abc import Callable, Iterator

from kernelgate.execution import causes
from kernelgate.execution.memory import Placement
from kernelgate.execution.outcomes import NotRun
from kernelgate.execution.poison import HIGH
from kernelgate.execution.streams import graph, stream
from kernelgate.execution.trial import Trial, problems

Check = Callable[[Trial], Iterator[str]]


def accuracy(trial: Trial) -> Iterator[str]:
    if problem := problems(trial.comparisons):
        yield "\n".join([problem, *(result.met for result in trial.comparisons.values() if result.met)])


def _causes(trial: Trial) -> list[causes.Cause]:
    if trial.causes is None:
        trial.causes = list(causes.find(trial))
    return trial.causes


def memory_and_state(check: str, trial: Trial) -> Iterator[str]:
    """What the shared calls show. The first call's damage is told before another can crash."""
    told = {key for key in trial.damage if key[0] == check}
    yield from (message for key in sorted(told) for message in trial.damage[key])
    yield from (message for name, message in _causes(trial) if name == check)
    for key, messages in trial.damage.items():
        if key[0] == check and key not in told:
            yield from (f"in a later call, {message}" for message in messages)


def _if_steady(check: Check, trial: Trial) -> Iterator[str]:
    """A wrong result on a stream says nothing new about a kernel whose plain calls already vary."""
    for message in check(trial):
        if _causes(trial):
            raise NotRun("its results vary even without streams")
        yield message


CHECKS: dict[str, Check] = {
    "accuracy": accuracy,
    **{
        name: functools.partial(memory_and_state, name)
        for name in ("bounds", "inputs", "unwritten", "ignored", "repeat")
    },
    "stream": functools.partial(_if_steady, stream),
    "graph": functools.partial(_if_steady, graph),
}


def probe_fences(trial: Trial) -> Iterator[str]:
    """Put one tensor at a time against an unmapped page. The call that faults names the tensor."""
    for name, slot in trial.arena.slots.items():
        last = f"its last element is {[size - 1 for size in slot.layout.shape]}"
        label = f"a call that reads past the end of {name} into an unmapped page ({last})"
        arena = trial.arena.twin({name: Placement.FENCED})
        for draw, poison in (
            (trial.draw, trial.poison()),
            (trial.other, trial.poison()),
            (trial.draw, trial.poison(HIGH)),
        ):
            trial.call(arena, draw, poison, label, "bounds")
    yield from ()
