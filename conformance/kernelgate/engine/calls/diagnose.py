"""Explain why a kernel's results vary.

The shared calls change every poison at once, which is enough to pass a kernel. Only for one that
fails are more calls made, changing one zone at a time, to find what its result depends on.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Difference, FirstCall, Observation, OtherCall
from kernelgate.engine.device import capacity
from kernelgate.engine.differences import describe_marked, same_bits
from kernelgate.engine.evidence import grading
from kernelgate.engine.memory import allocations
from kernelgate.engine.memory.poison import HARMLESS, SHARED_MEMORY, THREAD_ORDER, Poison, Zone, word
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.model.findings import Finding, Kind
from kernelgate.model.verdict import ILL_CONDITIONED
from kernelgate.spec.plans import TensorPlan
from kernelgate.tensors.bits import Index, bits, pieces
from kernelgate.tensors.rounding import widen
from kernelgate.tolerance.comparison import Comparison, problems

Rerun = Callable[[Poison], Observation]  # one more call on the case's data
_ROUGH = {"relative_l2": 0.01}  # beyond this, the output's own tolerance decides
CLEAR_MISS = 4.0  # times the tolerance. A near miss on other data comes from rounding, which is for `accuracy` to judge
_SLIGHT = 0.05  # of a result's size
_CONTROLS = 24
_MOST_SECONDS = 5.0  # to try zones one at a time
_VARYING = "calls on the same inputs give varying results"
_ONLY_ON_OTHER_DATA = "did the first data hide a fault, or does it keep something from an earlier call?"
_SPENT_PLAN = (
    "a second run on one plan is wrong, though a run just after planning is right: does a run spoil the plan? "
    "A workspace that holds the plan must be declared `persistent`"
)

_mattered_last_time: list[Zone] = []


def find_causes(
    harness: Harness, on_other_data: Sequence[OtherCall], reruns: Sequence[Observation], rerun: Rerun
) -> Iterator[Finding]:
    first = harness.first
    unwritten = _find_unwritten(harness, reruns)
    if unwritten:
        yield unwritten
    varied = next(filter(None, map(harness.compare, reruns)), None)
    if not varied and not problems(first.comparisons):
        for other in on_other_data:
            yield from _find_cached_result(harness, other)
        return

    control = rerun(first.seen.poison)
    if difference := harness.compare(control):
        headline = "a later call on the same inputs gave another result"
        if harness.plan.step:
            harness.arena.planned = None
            if not harness.compare(rerun(first.seen.poison)):
                yield difference.finding("repeat", "spent_plan", _SPENT_PLAN)
                return
        others = (other.seen.copies for other in on_other_data)
        if first.bitwise and any(same_bits(control.copies, copies, first.reference.masks) for copies in others):
            headline += ": that of the other data which went through the same addresses. Is it cached by address?"
            yield difference.finding("repeat", Kind.STALE, headline)
        else:
            yield difference.finding("repeat", Kind.VARYING, headline)
        return

    zones = _find_zones_that_matter(harness, [control, *reruns], rerun)
    if unwritten:  # which is already reported, in more detail
        zones = [(zone, difference) for zone, difference in zones if zone.check != "unwritten"]
    # A kernel that varies by chance can seem to depend on any zone, so make sure that it does not.
    for _ in range(min((controls_for(first, each) for _, each in zones), default=bool(varied))):
        if difference := harness.compare(rerun(first.seen.poison)):
            yield difference.finding("repeat", Kind.VARYING, _VARYING)
            return
    for zone, difference in zones:
        yield difference.finding(zone.check, Kind.DEPENDS_ON_POISON, f"the result depends on {zone.description}")
    if varied and not zones and not unwritten:
        yield varied.finding("repeat", Kind.VARYING, _VARYING)


def controls_for(first: FirstCall, effect: Difference) -> int:
    """How many more calls must agree, before a poison is blamed for this effect.

    Poison has a gross one. A slight one may be the order of atomics, whose few sums often come out the same by chance.
    """
    for name, tensor in effect.outputs.items():
        for index in pieces(tensor.shape):
            now, before = widen(tensor[index]), widen(first.seen.copies[name][index])
            if not (now - before).norm() <= _SLIGHT * before.norm():
                return 1
    return _CONTROLS


def _find_unwritten(harness: Harness, reruns: Sequence[Observation]) -> Finding | None:
    """Elements that held the poison after each of two calls. A right value can equal one poison, but not two."""
    for earlier, later in itertools.pairwise([harness.first.seen, *reruns[:2]]):
        if earlier.copies is not later.copies and (text := describe_poisoned(harness, earlier, later)):
            when = "" if earlier is harness.first.seen else "in calls after the first, "
            return Finding("unwritten", Kind.DEPENDS_ON_POISON, None, when + text, outputs=later.copies)
    return None


def describe_poisoned(harness: Harness, earlier: Observation, later: Observation) -> str | None:
    def is_poison(seen: Observation, name: str, index: Index) -> Tensor:
        return (bits(seen.copies[name][index]) == word(seen.poison.byte, seen.copies[name].dtype)).all(-1)

    return describe_marked(
        {name: tensor for name, tensor in earlier.copies.items() if name not in harness.plan.inputs},
        lambda name, index: is_poison(earlier, name, index) & is_poison(later, name, index),
        harness.first.reference.masks,
        "still hold the poison: never written, or only added to",
    )


def _find_zones_that_matter(
    harness: Harness, calls: Sequence[Observation], rerun: Rerun
) -> list[tuple[Zone, Difference]]:
    """The zones whose poison changes the result, and changes it the same way twice."""
    find_difference = harness.first.find_difference
    harmless = rerun(harness.poison(HARMLESS))
    spoilt = next((seen for seen in calls if find_difference(seen, harmless)), None)
    if not spoilt or find_difference(rerun(spoilt.poison), spoilt):
        return []  # what matters is not the poison, but the address or the moment
    zones = [*harness.arena.zones(), allocations.CONTENTS, allocations.AROUND]
    if harness.device.can_fill_shared_memory:
        zones.append(SHARED_MEMORY)
    if spoilt.emulated:
        zones.append(THREAD_ORDER)
    # Cases mostly share their faults. If the zones that mattered last time explain it all, the rest need no calls.
    if known := [zone for zone in zones if zone in _mattered_last_time]:
        cleaned = rerun(harness.poison(spoilt.poison.byte, dict.fromkeys(known, HARMLESS)))
        is_all = not find_difference(cleaned, harmless)
        if is_all and (found := _try_zones(harness, known, harmless, spoilt, rerun)):
            return found
    # One leak can hide another, and some need two zones. So spoil one zone at a time, and then clean one at a time.
    found = _try_zones(harness, zones, harmless, spoilt, rerun) or _try_zones(harness, zones, spoilt, harmless, rerun)
    _mattered_last_time[:] = [zone for zone, _ in found]
    return found


def _try_zones(
    harness: Harness, zones: Sequence[Zone], base: Observation, change: Observation, rerun: Rerun
) -> list[tuple[Zone, Difference]]:
    """Those in which the poison of `change`, among that of `base`, alters the result."""
    found, find_difference = [], harness.first.find_difference
    for group in _in_the_time_there_is(zones):
        poison = harness.poison(base.poison.byte, dict.fromkeys(group, change.poison.byte))
        seen = rerun(poison)
        difference = find_difference(seen, base)
        if difference and not find_difference(rerun(poison), seen):
            # Another process may have wiped its poison in earlier calls, so that other zones seemed to matter.
            if group == [SHARED_MEMORY] and base.poison.byte != HARMLESS:
                return [(SHARED_MEMORY, difference)]
            found.append((group[0]._replace(description=", or ".join(zone.description for zone in group)), difference))
    return found


def _in_the_time_there_is(zones: Sequence[Zone]) -> Iterator[list[Zone]]:
    """Each zone alone. Once the time is up, all of one check together, which still tells the check that fails."""
    deadline, left = time.monotonic() + _MOST_SECONDS, list(zones)
    while left:
        group = [zone for zone in left if zone.check == left[0].check] if time.monotonic() > deadline else left[:1]
        left = [zone for zone in left if zone not in group]
        yield group


def _find_cached_result(harness: Harness, other: OtherCall) -> Iterator[Finding]:
    """A kernel that keeps something from its first call is right on the case's data, so only other data can tell."""
    first, seen, reference = harness.first, other.seen, other.reference
    headline, is_copy = "", same_bits(seen.copies, first.seen.copies, first.reference.masks)
    if harness.plan.step:
        what = harness.describe(seen.data)
        headline = f"planned again with the same shapes and {what}, it is wrong: does it keep the earlier plan?"
    least_margin = 0.0
    if not reference or harness.plan.given is not None:
        if "repeat" in harness.plan.skip_checks or same_bits(seen.data.slots, harness.data.slots, {}):
            return
        harness.journal.engine_stage("running the oracle on other data")
        if is_copy:
            headline = "on other data it gave the first call's result again"
        elif harness.plan.given is not None:  # the data may be invalid, which nudged.py allows for
            return
        elif harness.plan.large or capacity.is_large(harness.plan) or _is_roughly_right(harness, seen):
            return  # a large case may have no room for a second answer
        else:
            least_margin = CLEAR_MISS
    results: Mapping[str, Comparison] = {}
    with nullcontext() if reference else suppress(OracleError):  # such as a round trip that misses its rule by chance
        reference = reference or harness.reference_for(seen.data)
        results = reference.judge(seen.copies)
    if reference and (problem := problems(results)) and max(each.margin for each in results.values()) >= least_margin:
        message = f"{headline}\n{problem}" if headline else f"on other data, {problem}\n{_ONLY_ON_OTHER_DATA}"
        imprecise = None if headline else grading.on_other_data(harness, seen, reference, results)
        yield imprecise or Finding("repeat", Kind.STALE if is_copy else Kind.WRONG_ON_OTHER_DATA, None, message)


def _is_roughly_right(harness: Harness, seen: Observation) -> bool:
    """By one plain call of the oracle. `auto` costs several, and a stale input needs no such fine rule to show."""

    def rough(output: TensorPlan) -> TensorPlan:
        rules = {rule: limit for rule, limit in output.tolerance.items() if rule != "auto"}
        return replace(output, tolerance=_ROUGH | rules) if "auto" in output.tolerance else output

    for result in harness.first.comparisons.values():  # where terms cancel, rounding alone would miss the rough limit
        is_ill_conditioned = result.judged and result.judged.why_none == ILL_CONDITIONED
        if is_ill_conditioned or result.figures.get("spread", 0) > _ROUGH["relative_l2"]:
            return False
    plan = harness.plan.with_outputs(rough)
    with suppress(OracleError, SpecError):
        return not problems(harness.reference_for(replace(seen.data, plan=plan)).judge(seen.copies))
    return False
