"""The calls that every case makes, and that the checks share.

The first is on the case's data, under the poison NAN. `_LATER_CALLS` lists the rest, but for that
in unset_shared_memory.py.
"""

import enum
import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from kernelgate.engine.calls import diagnose, nudged, unset_shared_memory
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Baseline, FirstCall, Observation, OtherCall
from kernelgate.engine.checks.kept import HeldResult
from kernelgate.engine.data.other_data import draw_other_lengths, draw_others
from kernelgate.engine.device import capacity
from kernelgate.engine.differences import same_bits
from kernelgate.engine.memory.arena import Arena, Draw
from kernelgate.engine.memory.poison import HARMLESS, HIGH, LOW, Poison
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.outcomes import KernelRaised, Skip
from kernelgate.engine.tuning import other_sizes
from kernelgate.engine.usercode.blame import is_clean_refusal
from kernelgate.model.errors import OracleError
from kernelgate.tolerance.comparison import problems


class _Addresses(enum.Enum):
    FIRST = enum.auto()  # those of the first call
    SECOND = enum.auto()


class _Call(NamedTuple):
    addresses: _Addresses
    poison: int
    on_other_data: bool = False
    only_with_ignored_inputs: bool = False


_LATER_CALLS = (
    # Other data reaches the second addresses first, so a cache that is keyed by address goes stale.
    # The poison is zeros, because a stray `+=` leaves NaN or a huge value as it was.
    _Call(_Addresses.SECOND, HARMLESS, on_other_data=True),
    _Call(_Addresses.SECOND, HIGH),
    _Call(_Addresses.FIRST, LOW),
    # Ignored regions then hold ordinary data, as stale padding does.
    _Call(_Addresses.SECOND, HARMLESS, only_with_ignored_inputs=True),
)


def make_first_call(harness: Harness, reference_after: Callable[[Observation], Reference]) -> FirstCall:
    plan, settings = harness.plan, harness.settings
    seen = replace(harness.call(harness.data, "the first call"), live_outputs={})
    if harness.tuning.unmet_pins():
        seen = _call_as_pinned(harness)
    harness.tuning.end_first_call()
    reference = reference_after(seen)
    comparisons = reference.judge(seen.copies)
    bitwise = plan.deterministic and "repeat" not in plan.skip_checks
    is_needed_again = settings.save_failures or settings.bench or seen.also_returned or plan.requested_checks
    if bitwise and not (is_needed_again or harness.tuning.is_tuned or problems(comparisons)):
        reference.forget_values()
    return FirstCall(seen, reference, comparisons, bitwise)


def _call_as_pinned(harness: Harness) -> Observation:
    """--config may name one that the case inherits from another size. If it has no such config, it is skipped."""
    tuning = harness.tuning
    other_sizes.borrow(harness, tuning.launched)
    for site in tuning.launched:
        site.due = tuning.due(site)
    harness.arena.planned = None
    tuning.launch_caches.clear()
    seen = replace(harness.call(harness.data, "the first call"), live_outputs={})
    if unmet := tuning.unmet_pins():
        names = [name for site in tuning.launched for name in site.options if name not in site.unfit]
        raise Skip(f"--config {unmet[0]} is none of this case's configs: {' '.join(names) or 'it launches no tuner'}")
    return seen


def make_later_calls(harness: Harness) -> Baseline:
    """Leaves the harness at the second addresses. A stateful kernel has no others than the first."""
    first_arena = harness.arena
    arenas = dict.fromkeys(_Addresses, first_arena if harness.plan.is_stateful else first_arena.twin())
    # An object may rightly refer to the tensors that it was made from, so those must keep their values.
    spared = [first_arena] if first_arena.holds_objects() else []
    _move(harness, arenas[_Addresses.SECOND], spared)
    if harness.arena is not first_arena and not capacity.is_large(harness.plan):  # there may be room for one only
        arenas[_Addresses.FIRST] = harness.spare_arena = first_arena
    del first_arena

    harness.journal.engine_stage("making other data")
    others: list[Draw] = []
    if harness.plan.given is None:
        with harness.device.stream_kept():
            others += draw_others(harness.arena, harness.data, harness.settings.seed)
            others += draw_other_lengths(harness.arena, harness.data, harness.settings.seed)
    if any(other.has_rebound_objects for other in others):
        spared.append(harness.arena)

    on_other_data: list[OtherCall] = []
    reruns: list[Observation] = []
    held = HeldResult()
    for call in _LATER_CALLS:
        if call.only_with_ignored_inputs and not harness.data.input_masks:
            continue
        _move(harness, arenas[call.addresses], spared)
        poison = harness.poison(call.poison)
        if call.on_other_data:
            make_call = functools.partial(_call_on_other_data, harness, poison=poison, held=held)
            on_other_data += filter(None, map(make_call, others) if others else [nudged.call(harness, make_call)])
        else:
            reruns.append(_rerun(harness, poison))
    harness.arena = arenas[_Addresses.SECOND]
    overwritten, holds_results = held.changes(), held.let_go()

    causes = tuple(diagnose.find_causes(harness, on_other_data, reruns, lambda poison: _rerun(harness, poison)))
    causes = (*unset_shared_memory.find_dependence(harness, reruns, causes), *causes)
    is_right_so_far = not (causes or problems(harness.first.comparisons))
    if harness.plan.given is not None and is_right_so_far and "repeat" not in harness.plan.skip_checks:
        causes = tuple(nudged.find_wrong_result(harness, on_other_data[0].seen))
    return Baseline(tuple(on_other_data), tuple(reruns), tuple(harness.damage), causes, overwritten, holds_results)


def _move(harness: Harness, arena: Arena, spared: list[Arena]) -> None:
    """Poison the addresses that are left behind, so that a pointer kept from an earlier call shows."""
    if harness.arena not in (arena, *spared):
        harness.arena.load(Draw(), harness.poison())
    harness.arena = arena


def _call_on_other_data(harness: Harness, other: Draw, poison: Poison, held: HeldResult) -> OtherCall | None:
    """None for other lengths that the oracle or the kernel refuses."""
    reference = None
    # Equal bits expose a cached result, but noise can hide one, and so can a stale plan. Then only the oracle can tell.
    if (harness.plan.is_stateful or not harness.plan.deterministic) and "repeat" not in harness.plan.skip_checks:
        harness.journal.engine_stage("running the oracle on other data")
        with suppress(OracleError):  # such as a round trip that misses its rule by chance; `repeat` is then not run
            reference = harness.reference_for(other, is_unusual=harness.plan.given is not None)
            other = replace(other, untouched=reference.untouched)
    if other.plan and not reference:
        return None
    try:
        seen = harness.call(other, f"a call on {harness.describe(other)}", poison)
    except KernelRaised as raised:
        if other.plan and is_clean_refusal(raised, harness.device):
            return None
        raise
    held.take(seen, harness)
    return OtherCall(replace(seen, live_outputs={}), harness.first, reference)


def _rerun(harness: Harness, poison: Poison) -> Observation:
    """The case's data again. A result with the first call's bits shares its copies, to save memory."""
    seen, first = harness.call(harness.data, "a later call", poison), harness.first
    is_steady = same_bits(seen.copies, first.seen.copies, first.reference.masks)
    return replace(seen, copies=first.seen.copies if is_steady else seen.copies, live_outputs={})
