"""A tolerance as numbers that a script can hold: an expected value for each element, and how far from it is right.

A script cannot run `auto`, so these err toward allowing more than kernelgate does. What it calls wrong, so would that.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.engine.oracle import derived, unusual_data
from kernelgate.engine.oracle.reference import Reference
from kernelgate.model.errors import OracleError
from kernelgate.reproducers.order import NoScript
from kernelgate.spec.plans import TensorPlan, Tolerance
from kernelgate.tensors.rounding import is_integer, neighbour, round_once, widen
from kernelgate.tolerance.auto.estimate import Estimate
from kernelgate.tolerance.auto.precision import Precision
from kernelgate.tolerance.auto.spread import as_real
from kernelgate.tolerance.expected import Expected

_MOST = 2**26  # elements
_EDGE_RUNS = 48
_STEPS = 16  # of `ulp` that are taken one at a time

Interval = tuple[Tensor, Tensor]


class Bounds(NamedTuple):
    """All are on the CPU. A complex output has a last dimension more, for its two parts."""

    expected: Tensor  # float64
    allowed: Tensor
    judged: Tensor
    may_be_nan: Tensor


def plan_of(reference: Reference, name: str) -> TensorPlan:
    return reference.outputs.get(name) or reference.derived[name]


def expected_of(reference: Reference, name: str) -> Expected:
    if name in reference.expected:
        return reference.expected[name]
    target = reference.targets[name]
    target = derived.by_value(target, derived.common_dtype(target.dtype, target.dtype))
    return Expected.of(
        name, target, tuple(target.shape), target.dtype, plan_of(reference, name).tolerance, target.device
    )


def wide(tensor: Tensor) -> Tensor:
    return as_real(widen(tensor.cpu()))


def judged_in(reference: Reference, name: str, like: Tensor) -> Tensor:
    """`like` is wide."""
    if name not in reference.masks:
        return torch.ones_like(like, dtype=torch.bool)
    return _spread_over(~reference.masks[name], like)


@functools.lru_cache(16)
def bounds(reference: Reference, name: str) -> Bounds:
    expected, tolerance = expected_of(reference, name), plan_of(reference, name).tolerance
    if math.prod(expected.shape) > _MOST:
        raise NoScript(f"{name} is too large for its expected values to be stored")
    rounded = centre = wide(expected.first())
    intervals = list(_by_rules(expected, tolerance))
    if "auto" in tolerance:
        centre, interval = _by_auto(reference, name)
        intervals.append(interval)
    if not intervals:
        raise NoScript(f"no rule judges single elements of {name}")
    low = functools.reduce(torch.maximum, (low for low, _ in intervals))
    high = functools.reduce(torch.minimum, (high for _, high in intervals))
    if reference.plan.has_unusual_data and unusual_data.yields_to_auto(tolerance, expected.dtype):
        low, high = _union((low, high), _in_place_of_limits(reference, name, rounded))

    largest = math.inf if is_integer(expected.dtype) else torch.finfo(expected.dtype).max
    is_beyond = ~(centre.abs() <= largest)  # so it must be the Inf, NaN or largest value that it rounds to
    centre, allowed = torch.where(is_beyond, rounded, centre), torch.maximum(high - centre, centre - low)
    may_go_either_way = ((low.abs() > largest) != (high.abs() > largest)) & (allowed > 0)
    allowed = torch.where(is_beyond & (low.abs() >= largest).logical_or(low.isnan()), 0, allowed)
    judged = judged_in(reference, name, centre) & allowed.isfinite() & ~may_go_either_way
    may_be_nan = _spread_over(reference.may_be_nan(name), centre) & judged
    return Bounds(torch.where(judged, centre, 0), torch.where(judged, allowed, 0), judged, may_be_nan)


def candidates(expected: Expected) -> list[Tensor]:
    """Each of the oracle's answers, rounded, in the output's dtype."""
    whole = tuple(slice(0, size) for size in expected.shape)
    return [each.view(expected.shape).cpu() for each in expected.candidates(whole, None)]


def _by_rules(expected: Expected, tolerance: Tolerance) -> Iterator[Interval]:
    answers = candidates(expected)
    each = torch.stack(list(map(wide, answers)))
    low, high = each.amin(0), each.amax(0)
    if "bound" in tolerance and expected.error is not None:
        value, error = wide(expected.terms[0][0]), wide(expected.error)
        yield _union((low, high), (_rounded(value - error, expected), _rounded(value + error, expected)))
    has_limits = tolerance.keys() & {"lsb", "ulp", "atol", "rtol"}
    if tolerance.keys() & {"exact", "fma"} or ("one_of" in tolerance and not has_limits):
        yield low, high
    if "lsb" in tolerance:
        yield low - tolerance["lsb"], high + tolerance["lsb"]
    if has_limits - {"lsb"}:
        size = _spread_over(torch.stack([widen(answer).abs() for answer in answers]).amax(0), low)
        close = tolerance.get("atol", 0) + tolerance.get("rtol", 0) * size
        steps = [_stepped(end, expected, sign, tolerance.get("ulp", 0)) for end, sign in ((low, -1), (high, 1))]
        yield _union((low - close, high + close), (steps[0], steps[1]))


def _rounded(values: Tensor, expected: Expected) -> Tensor:
    return widen(round_once(values, expected.dtype.to_real()))


def _stepped(values: Tensor, expected: Expected, sign: int, count: float) -> Tensor:
    """So many steps of the output's dtype away. Beyond a few, each is taken to be twice the last of those."""
    dtype, toward, last = expected.dtype.to_real(), torch.full_like(values, sign * math.inf), values
    for _ in range(min(math.ceil(count), _STEPS)):
        last, values = values, torch.where(values.isfinite(), neighbour(round_once(values, dtype), toward), values)
    return values + 2 * (values - last) * (count - _STEPS) if count > _STEPS else values


def estimates(reference: Reference, name: str) -> Iterator[Estimate]:
    """A kernel may keep more than 8 bits where the oracle quantizes, which takes a second one."""
    rule = reference.auto_rules[name]
    precision, places = Precision.declared(rule.keys[name], rule.oracle.dtypes[name]), {name: rule.places[name]}
    yield Estimate(rule.oracle, rule.exact, precision, places)
    if rule.exact.trace.has_quantized:
        oracle = rule.oracle._replace(quantizes=False)
        yield Estimate(oracle, oracle.run(), precision, places)


def _by_auto(reference: Reference, name: str) -> tuple[Tensor, Interval]:
    """The exact values. An element at an edge, such as a tie, may also be wherever some run takes it."""
    centres, intervals = [], []
    for estimate in estimates(reference, name):
        allowed, exact = wide(estimate.allowed(name)), estimate.spreads[name].exact
        rounded = round_once(exact.values, exact.dtype)
        centres.append(centre := wide(rounded if exact.is_discrete else exact.values))
        allowed = allowed.masked_fill(~centre.isfinite(), 0)
        interval = centre - allowed, centre + allowed
        for run in map(wide, itertools.islice(estimate.other_answers(name, rounded), _EDGE_RUNS)):
            run = torch.where(((run - centre).abs() <= allowed) | ~centre.isfinite(), centre, run)
            interval = _union(interval, (run - allowed, run + allowed))
        intervals.append(interval)
    return centres[0], functools.reduce(_union, intervals)


def _in_place_of_limits(reference: Reference, name: str, rounded: Tensor) -> Interval:
    """On data that a limit was not chosen for, an element may meet `auto` instead."""
    plan, output = reference.plan, plan_of(reference, name)
    dtypes = [value.dtype for value in reference.draw.inputs.values() if isinstance(value, Tensor)]
    output = replace(output, tolerance={"auto": unusual_data.keys_for_auto(output.tolerance, dtypes)})
    group = "outputs" if name in plan.outputs else "derived"
    code = reference.code.varied()
    code.plan = replace(plan, **{group: getattr(plan, group) | {name: output}})
    try:
        return _by_auto(Reference(code), name)[1]
    except OracleError:  # it cannot be followed
        gross = (
            unusual_data.GROSS
            * rounded.abs().nan_to_num(0, 0, 0).max()
            * ("exact" not in plan_of(reference, name).tolerance)
        )
        return rounded - gross, rounded + gross


def _union(a: Interval, b: Interval) -> Interval:
    return torch.minimum(a[0], b[0]), torch.maximum(a[1], b[1])


def _spread_over(values: Tensor, like: Tensor) -> Tensor:
    """Over both parts of a complex element."""
    values = values.cpu()
    return (values[..., None] if values.dim() < like.dim() else values).expand(like.shape)
