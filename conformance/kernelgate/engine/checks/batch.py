"""A slice along the axis of `batch_invariant` gives the same bits alone as it does in the whole case.

Another order of addition changes the bits of only a few results, so slices cover much of the case, in several draws.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import torch

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.data.slices import Slice, draw_slice
from kernelgate.engine.device import capacity
from kernelgate.engine.device.devices import device_of
from kernelgate.engine.differences import Outputs, describe_difference
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.memory.poison import HARMLESS
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.engine.outcomes import KernelRaised, NotRun
from kernelgate.engine.usercode.blame import is_clean_refusal
from kernelgate.model.errors import OracleError
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.spec.plans import Plan
from kernelgate.tolerance.comparison import problems

_MOST = 64  # slices of one length
_MORE_DRAWS, _FEW = 7, 16  # of data, on which only the lengths that need so few slices are tried
_NO_SLICE = (
    f"{INCONCLUSIVE}: by the oracle, a slice of the inputs does not give that slice of the outputs. "
    "A tensor that must stay whole, such as a pool of pages, needs a size that does not follow the axis"
)


class _Whole(NamedTuple):
    data: Draw
    outputs: Outputs


def check(harness: Harness) -> Iterator[Finding]:
    harness.baseline.require_no_stray_write()
    axis, plans = str(harness.plan.batch_axis), harness.plan.neighbours.slices
    if plans is None:
        raise NotRun("no slices were planned")
    try:
        with harness.tuning.otherwise_elsewhere():
            yield from _compare_slices(harness, axis, plans)
    finally:
        if harness.baseline.shares_an_object and not harness.device.broken:
            harness.neighbour(harness.plan)  # which points it at the case's values again


def _compare_slices(harness: Harness, axis: str, plans: Sequence[Plan]) -> Iterator[Finding]:
    refusals: dict[int, str] = {}
    for whole, plan in _trials(harness, plans):
        try:
            for part in _slices(plan.values[axis], harness.plan.values[axis]):
                if text := _difference(harness, whole, plan, part):
                    harness.baseline.require_steady()
                    headline = (
                        f"alone, the slice {part.start}:{part.start + part.length} of {axis} = {part.whole} gives "
                        f"other bits than in the whole batch: does the order of its sums follow {axis}?"
                    )
                    yield Finding("batch", "depends_on_batch", None, f"{headline}\n{text}")
                    return
        except KernelRaised as error:
            if not is_clean_refusal(error, harness.device):
                raise
            refusals[plan.values[axis]] = str(error.error)
    if plans and len(refusals) == len(plans):
        raise NotRun(f"{INCONCLUSIVE}: it refused every slice: {refusals.popitem()[1]}")


def _trials(harness: Harness, plans: Sequence[Plan]) -> Iterator[tuple[_Whole, Plan]]:
    first, axis = harness.first, str(harness.plan.batch_axis)
    yield from ((_Whole(harness.data, first.seen.copies), plan) for plan in plans)
    long_ones = [plan for plan in plans if _FEW * plan.values[axis] >= harness.plan.values[axis]]
    if first.reference.masks or capacity.is_large(harness.plan):  # a mask may not carry over to other data
        return
    for number in range(_MORE_DRAWS if long_ones else 0):
        key = f"{harness.plan.data_key} {number}"
        again = harness.neighbour(replace(harness.plan, data_key=key))
        whole = _Whole(again.data, _outputs(again, "a call on other data"))
        yield from ((whole, replace(plan, data_key=key)) for plan in long_ones)


def _slices(length: int, whole: int) -> list[Slice]:
    """Spread evenly, from the first to the last."""
    count = min(-(-whole // length), _MOST)
    return [Slice(index * (whole - length) // (count - 1), length, whole) for index in range(count)]


def _outputs(harness: Harness, label: str) -> Outputs:
    return harness.launch(harness.data, label, harness.poison(HARMLESS), watch=Watch.NOTHING).observe().copies


def _difference(harness: Harness, whole: _Whole, plan: Plan, part: Slice) -> str | None:
    alone = harness.neighbour(plan, functools.partial(draw_slice, whole.data, part))
    if part.start in (0, part.whole - part.length):
        _require_indices_in_range(alone)
    outputs, masks = _outputs(alone, f"a call on a slice of {part.length}"), harness.first.reference.masks
    # An output without the axis, such as a sum over the batch, has no slice.
    cut = {name: tensor for name, tensor in outputs.items() if tensor.shape != whole.outputs[name].shape}
    wanted = {name: part.of(whole.outputs[name], tensor.shape, name) for name, tensor in cut.items()}
    ignored = {name: part.of(masks[name], tensor.shape, name) for name, tensor in cut.items() if name in masks}
    if text := describe_difference(cut, wanted, ignored):
        _require_the_oracles_consent(alone, outputs | wanted)
    return text


def _require_indices_in_range(alone: Harness) -> None:
    """A table may point into a pool that was cut. The oracle tells, on the CPU, where a wild index does no harm."""
    if any(tensor.dtype in (torch.int32, torch.int64) for tensor in alone.data.slots.values()):
        alone.journal.engine_stage("running the oracle on a slice")
        try:
            SpecCode(alone.plan, alone.data, device_of("cpu")).answers()
        except OracleError as error:
            if re.search("IndexError|out of (bounds|range)", str(error)):
                raise NotRun(_NO_SLICE) from None


def _require_the_oracles_consent(alone: Harness, outputs: Outputs) -> None:
    """That these, which were cut from the whole, are a right answer for the slice."""
    alone.journal.engine_stage("running the oracle on a slice")
    with suppress(OracleError):
        if not problems(alone.reference_for(alone.data).judge(outputs)):
            return
    raise NotRun(_NO_SLICE)
