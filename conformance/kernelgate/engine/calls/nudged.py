"""Calls on other data that is made from given data. It may break a contract which the caller never had to state."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.engine.calls.diagnose import CLEAR_MISS
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Observation, OtherCall
from kernelgate.engine.data import given, nudging
from kernelgate.engine.differences import Outputs, same_bits
from kernelgate.engine.evidence import grading
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.engine.outcomes import CallFailed
from kernelgate.model.errors import OracleError
from kernelgate.model.findings import Finding, Kind
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.tensors.rounding import widen
from kernelgate.tolerance.comparison import Comparison, has_judged_any, problems

_HEADLINE = (
    "it is right on your data, and wrong once rows are moved along and floats are halved: does it keep something from "
    "an earlier call, or ignore an argument? If such data is not valid for it, "
)
# A hand-set tolerance was chosen for the caller's data. Missing it on other data counts only if the relative error
# is at least this large, and this many times that on the caller's.
_GROSS, _WORSE = 0.01, 8


class _NotJudged(Exception):
    pass


class _Miss(NamedTuple):
    reference: Reference
    comparisons: Mapping[str, Comparison]


def call(harness: Harness, make_call: Callable[[Draw], OtherCall | None]) -> OtherCall | None:
    """On the first candidate that both functions take for valid, or else on the case's own data."""
    for values in nudging.candidates(_variable(harness)):
        if other := _draw_with(harness, values):
            with suppress(OracleError, CallFailed):
                SpecCode(harness.plan, other, harness.device).answers()
                return make_call(other)
    if any(tensor.numel() for tensor in _variable(harness).values()) or not _variable(harness):
        cause = "no other data could be made from the arguments, so a stale result would not show"
        harness.journal.note_not_run("repeat", f"{INCONCLUSIVE}: {cause}")
    return make_call(given.draw_of(harness.arena, harness.data.slots))


def _variable(harness: Harness) -> dict[str, Tensor]:
    inputs = harness.plan.given or {}
    return {name: values for name, values in harness.data.slots.items() if inputs[name].varies}


def _draw_with(harness: Harness, changes: Mapping[str, Tensor]) -> Draw | None:
    """None if they change nothing."""
    arena, slots = harness.arena, harness.data.slots
    values = slots | {name: arena.slots[name].as_stored(tensor) for name, tensor in changes.items()}
    return None if same_bits(values, slots, {}) else given.draw_of(arena, values)


def find_wrong_result(harness: Harness, seen: Observation) -> Iterator[Finding]:
    """No second case follows, in which something that the kernel has kept would show. So the oracle judges this call.

    A wrong result counts only if there is one also on data that keeps every pattern of the caller's.
    """
    if not has_judged_any(harness.first.comparisons) or same_bits(seen.data.slots, harness.data.slots, {}):
        return
    with suppress(_NotJudged):
        if not _miss(harness, seen):
            return
    try:
        if miss := _miss(harness, seen := _call_keeping_patterns(harness)):
            _require_no_derived_argument(harness)
            mend = harness.plan.advice.skip.format(name="repeat")
            message = f"{_HEADLINE}{mend}\n{problems(miss.comparisons)}"
            imprecise = grading.on_other_data(harness, seen, *miss)
            yield imprecise or Finding("repeat", Kind.WRONG_ON_OTHER_DATA, None, message)
    except _NotJudged as cause:
        harness.journal.note_not_run("repeat", f"{INCONCLUSIVE}: {cause}, so a stale result would not show")


def _call_keeping_patterns(harness: Harness) -> Observation:
    if other := _draw_with(harness, nudging.keeping_patterns(_variable(harness))):
        with suppress(CallFailed):
            return harness.call(other, "a call on other data")
    raise _NotJudged("no other data that is surely valid could be made from the arguments")


def _miss(harness: Harness, seen: Observation) -> _Miss | None:
    try:
        reference = harness.reference_for(seen.data, is_unusual=True)
        comparisons = reference.judge(seen.copies)
    except OracleError:
        raise _NotJudged("the oracle gives no answer on other data") from None
    if not problems(comparisons):
        if not has_judged_any(comparisons):
            raise _NotJudged("nothing could be compared on other data")
        return None
    miss = _Miss(reference, comparisons)
    if all(
        output.tolerance.keys() == {"auto"}
        for name, output in harness.first.reference.outputs.items()
        if comparisons[name].problem
    ):
        return miss if max(result.margin for result in comparisons.values()) >= CLEAR_MISS else None
    usual = harness.reference_for(harness.data)
    for name in (name for name, result in comparisons.items() if result.problem):
        least = max(_GROSS, _WORSE * _relative_error(name, harness.first.seen.copies, usual))
        if _relative_error(name, seen.copies, reference) > least:
            return miss
    return None


def _relative_error(name: str, outputs: Outputs, reference: Reference) -> float:
    """Where both are finite."""
    expected, got = widen(reference.expected[name].first().cpu()), widen(outputs[name].cpu())
    kept = expected.isfinite() & got.isfinite()
    return float((got - expected)[kept].norm() / expected[kept].norm().clamp(min=torch.finfo(torch.float64).tiny))


def _require_no_derived_argument(harness: Harness) -> None:
    """One that only the kernel reads, such as a packed weight or a saved mean, may have to agree with the others."""
    slots, first = _variable(harness), harness.first
    for name in filter(slots.__contains__, first.reference.code.unread_inputs()):
        if (values := nudging.changed(slots[name])) is not None:
            with suppress(CallFailed):
                seen = harness.call(_draw_with(harness, {name: values}) or harness.data, "a call on other data")
                if same_bits(seen.copies, first.seen.copies, first.reference.masks):
                    continue
        raise _NotJudged(f"the oracle ignores {name}, which other data may have to agree with")
