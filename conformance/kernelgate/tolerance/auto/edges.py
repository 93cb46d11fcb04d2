"""Excuse elements that lie at an edge: a jump as in round or argmax, a kink as in relu, or the end of a range.

A spread says nothing of these. So the oracle runs with larger errors, and with values that overflow and underflow, and
an element is excused if such a run takes it to where the kernel has it.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from kernelgate.tensors.bits import Index, bits
from kernelgate.tensors.rounding import round_once, widen
from kernelgate.tolerance.auto.measuring import LARGEST, Errors
from kernelgate.tolerance.auto.spread import Spread
from kernelgate.tolerance.rules import equal_values

GAIN = 3  # on the errors of these runs
_PATIENCE = 32  # runs in a row that excuse nothing. Each crosses a near edge with a chance of about a half
_FIRST_LOOK = 8  # runs, after which most elements that can be excused have been


def excused_elements(got: Tensor, spread: Spread, pieces: Sequence[Index], runs: Iterable[Tensor | None]) -> Tensor:
    """The wrong elements lie in these `pieces`. `runs` is drawn on only for as long as that may help."""
    offending = torch.zeros(got.shape, dtype=torch.bool, device=got.device)
    for index in pieces:
        offending[index] = Errors(got, spread, index, None).in_spreads > LARGEST
    excused = torch.zeros_like(offending)
    total = left = int(offending.sum())
    last_gain = 0
    for number, run in enumerate(runs if total else (), 1):
        for index in pieces if run is not None else ():
            assert run is not None
            excused[index] |= offending[index] & _reaches(Errors(got, spread, index, None), run[index])
        if (now := total - int(excused.sum())) < left:
            left, last_gain = now, number
        is_hopeless = number == _FIRST_LOOK and total > 16 and left > 0.75 * total
        if not left or is_hopeless or number - last_gain == _PATIENCE:
            break
    return excused


def lost_elements(got: Tensor, spread: Spread, excused: Tensor, out_of_range: Tensor) -> int:
    """How many excused elements have no right digit, and have none in a run whose only fault is to leave a range."""
    lost = 0
    for index in spread.exact.pieces():
        errors = Errors(got, spread, index, None)
        limit = errors.size.clamp(min=errors.size.nan_to_num(0, 0).mean()) / 2  # as in the conditioning
        is_usable = ((errors.got_wide - errors.values).abs() <= limit) | (
            (out_of_range[index] - errors.values).abs() <= limit
        )
        lost += int((excused[index] & ~is_usable & errors.values.isfinite()).sum())
    return lost


def _reaches(errors: Errors, run: Tensor) -> Tensor:
    """Whether the kernel's value is this run's, or lies on the way there."""
    got = errors.got
    is_same = equal_values(got, round_once(run, got.dtype))
    if errors.exact.is_indices:
        return is_same
    jump, way = widen(run) - errors.values, widen(got) - errors.values
    if errors.exact.is_discrete:
        is_on_the_way = (way * jump > 0) & (way.abs() <= jump.abs()) & (widen(got).frac() == 0)
        if errors.exact.is_packed:  # a code that this run leaves alone may not change
            right, moved, theirs = (bits(t).squeeze(-1) for t in (errors.rounded, round_once(run, got.dtype), got))
            is_on_the_way &= ((theirs ^ right) & ~(moved ^ right)) == 0
    else:
        is_on_the_way = (way * jump > 0) & (way.abs() <= jump.abs() + errors.allowed) & (jump.abs() > errors.allowed)
    return is_same | (is_on_the_way & jump.isfinite())
