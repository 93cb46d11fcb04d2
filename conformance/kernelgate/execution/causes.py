"""Explain why a kernel's results vary.

The shared calls change every poison at once, which is enough to pass a kernel. Only for one that
fails are more calls made, changing one zone at a time, to find what its result depends on.
"""

import itertools
from collections.abc import Iterator

from torch import Tensor

from kernelgate.execution import allocations
from kernelgate.execution.differences import marked, same
from kernelgate.execution.poison import HARMLESS, THREAD_ORDER, Zone, word
from kernelgate.execution.reference import Reference
from kernelgate.execution.trial import Result, Trial, problems
from kernelgate.numerics.bits import Index, bits
from kernelgate.toolchains.state import emulation
from kernelgate.verdict import Stage

Cause = tuple[str, str]  # a check, and its message


def find(trial: Trial) -> Iterator[Cause]:
    first, reruns = trial.first, trial.reruns
    unwritten = next(filter(None, itertools.starmap(lambda a, b: _unwritten(trial, a, b), _pairs(trial))), None)
    if unwritten:
        yield "unwritten", unwritten
    varied = next(filter(None, (trial.disagreement(rerun.outputs, first.outputs) for rerun in reruns)), None)
    if not varied and not problems(trial.comparisons):
        yield from _stuck(trial)
        return

    control = trial.rerun(first.poison)
    if problem := trial.disagreement(control.outputs, first.outputs):
        stale = trial.bitwise and same(control.outputs, trial.on_other.outputs, trial.reference.masks)
        hint = ": that of the other data which went through the same addresses. Is it cached by address?" * stale
        yield "repeat", f"a later call on the same inputs gave another result{hint}\n{problem}"
        return
    found = [
        (zone, text) for zone, text in _dependences(trial, control) if not (unwritten and zone.check == "unwritten")
    ]
    if (found or varied) and (problem := trial.disagreement(trial.rerun(first.poison).outputs, first.outputs)):
        yield "repeat", f"calls on the same inputs give varying results\n{problem}"
        return
    for zone, text in found:
        yield zone.check, f"the result depends on {zone.description}\n{text}"
    if varied and not found and not unwritten:
        yield "repeat", f"calls on the same inputs give varying results\n{varied}"


def _pairs(trial: Trial) -> Iterator[tuple[Result, Result]]:
    return ((a, b) for a, b in itertools.pairwise([trial.first, *trial.reruns[:2]]) if a.outputs is not b.outputs)


def _unwritten(trial: Trial, *results: Result) -> str | None:
    """Elements that held the poison after each of two calls. A right value can equal only one."""

    def mark(name: str, index: Index) -> Tensor:
        a, b = (
            (bits(result.outputs[name][index]) == word(result.poison.byte, result.outputs[name].dtype)).all(-1)
            for result in results
        )
        return a & b

    outputs = {name: tensor for name, tensor in results[0].outputs.items() if name not in trial.plan.inputs}
    text = marked(outputs, mark, trial.reference.masks, "still hold the poison: never written, or only added to")
    return text and ("" if results[0] is trial.first else "in calls after the first, ") + text


def _dependences(trial: Trial, control: Result) -> list[tuple[Zone, str]]:
    """The zones whose poison changes the result, the same way twice."""
    harmless = trial.rerun(trial.poison(HARMLESS))
    spoilt = next((r for r in (control, *trial.reruns) if trial.disagreement(r.outputs, harmless.outputs)), None)
    if not spoilt or trial.disagreement(trial.rerun(spoilt.poison).outputs, spoilt.outputs):
        return []  # if it is not the poison that matters, it is the address or the moment
    zones = [*trial.arena.zones(), allocations.CONTENTS, allocations.AROUND, *[THREAD_ORDER] * emulation.used]
    found = []
    # One leak can hide another, and some need two, so try from both ends.
    for base, change in ((harmless, spoilt), (spoilt, harmless)):
        for zone in zones:
            poison = trial.poison(base.poison.byte, {zone: change.poison.byte})
            result = trial.rerun(poison)
            text = trial.disagreement(result.outputs, base.outputs)
            if text and not trial.disagreement(trial.rerun(poison).outputs, result.outputs):
                found.append((zone, text))
        if found:
            break
    return found


def _stuck(trial: Trial) -> Iterator[Cause]:
    """Other data that gives the first call's very bits is suspect, and worth a second call of the oracle."""
    outputs, masks = trial.on_other.outputs, trial.reference.masks
    if not same(outputs, trial.first.outputs, masks) or same(trial.other.slots, trial.draw.slots, {}):
        return
    trial.announce(Stage("running the oracle on other data"))
    if problem := problems(Reference(trial.plan, trial.other, trial.device).judge(outputs)):
        yield "repeat", f"on other data it gave the first call's result again\n{problem}"
