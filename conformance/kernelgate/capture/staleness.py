"""Judge the call on other data by the oracle. That data may break a contract which the caller never had to state."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import torch

from kernelgate.capture import other_data
from kernelgate.engine.calls.observations import Observation
from kernelgate.engine.differences import Outputs, same_bits
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.outcomes import CallFailed
from kernelgate.model.errors import OracleError
from kernelgate.model.findings import Finding, Kind
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.tensors.rounding import widen
from kernelgate.tolerance.comparison import has_judged_any, problems

if TYPE_CHECKING:
    from kernelgate.capture.harness import InlineHarness

_HEADLINE = (
    "it is right on your data, and wrong once rows are moved along and floats are halved: does it keep something from "
    'an earlier call, or ignore an argument? If such data is not valid for it, pass skip_checks=["repeat"]'
)
# A hand-set tolerance was chosen for the caller's data. Missing it on other data counts only if the relative error
# is at least this large, and this many times that on the caller's.
_GROSS, _WORSE = 0.01, 8


class _NotJudged(Exception):
    pass


def find_wrong_result(harness: "InlineHarness", seen: Observation) -> Iterator[Finding]:
    """A wrong result counts only if there is one also on data that keeps every pattern of the caller's."""
    with suppress(_NotJudged):
        if not _problem(harness, seen):
            return
    try:
        if problem := _problem(harness, _call_keeping_patterns(harness)):
            _require_no_derived_argument(harness)
            yield Finding("repeat", Kind.STALE, None, f"{_HEADLINE}\n{problem}")
    except _NotJudged as cause:
        harness.journal.note_not_run("repeat", f"{INCONCLUSIVE}: {cause}, so a stale result would not show")


def _call_keeping_patterns(harness: "InlineHarness") -> Observation:
    draw = harness.draw_of(other_data.keeping_patterns(harness.data.slots))
    if not same_bits(draw.slots, harness.data.slots, {}):
        with suppress(CallFailed):
            return harness.call(draw, "a call on other data")
    raise _NotJudged("no other data that is surely valid could be made from the arguments")


def _problem(harness: "InlineHarness", seen: Observation) -> str | None:
    try:
        reference = harness.reference_for(seen.data, is_unusual=True)
        comparisons = reference.judge(seen.copies)
    except OracleError:
        raise _NotJudged("the oracle gives no answer on other data") from None
    if not (problem := problems(comparisons)):
        if not has_judged_any(comparisons):
            raise _NotJudged("nothing could be compared on other data")
        return None
    if all(rule.partition(".")[0] == "auto" for rule in harness.given.rules):
        return problem
    usual = harness.reference_for(harness.data)
    for name in (name for name, result in comparisons.items() if result.problem):
        least = max(_GROSS, _WORSE * _relative_error(name, harness.first.seen.copies, usual))
        if _relative_error(name, seen.copies, reference) > least:
            return problem
    return None


def _relative_error(name: str, outputs: Outputs, reference: Reference) -> float:
    """Where both are finite."""
    expected, got = widen(reference.expected[name].first().cpu()), widen(outputs[name].cpu())
    kept = expected.isfinite() & got.isfinite()
    return float((got - expected)[kept].norm() / expected[kept].norm().clamp(min=torch.finfo(torch.float64).tiny))


def _require_no_derived_argument(harness: "InlineHarness") -> None:
    """One that only the kernel reads, such as a packed weight or a saved mean, may have to agree with the others."""
    slots, first = harness.data.slots, harness.first
    for name in filter(slots.__contains__, harness.given.results.ignored_arguments()):
        if (values := other_data.changed(slots[name])) is not None:
            with suppress(CallFailed):
                seen = harness.call(harness.draw_of(slots | {name: values}), "a call on other data")
                if same_bits(seen.copies, first.seen.copies, first.reference.masks):
                    continue
        raise _NotJudged(f"the oracle ignores {name}, which other data may have to agree with")
