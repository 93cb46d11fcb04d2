"""How a tolerance applies to data that it was not chosen for, such as that of `x.values: [large]`.

A limit such as `atol: 1e-2` suits normal data alone, so an element may meet either it or `auto`. A rule that takes no
limit states a contract, and holds for any data.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from kernelgate.spec.plans import Tolerance
from kernelgate.spec.vocabulary import PLAIN_RULES
from kernelgate.tensors.bits import name_of, pieces
from kernelgate.tensors.rounding import is_integer, widen
from kernelgate.tolerance.comparison import Comparison, Ruling, compare, within_limits
from kernelgate.tolerance.expected import Expected

GROSS = 0.05  # of the largest expected value: an error that no data excuses


def rules_that_hold(tolerance: Tolerance) -> Tolerance:
    """Those that take no limit, if there are any."""
    return {rule: value for rule, value in tolerance.items() if rule in PLAIN_RULES} or tolerance


def yields_to_auto(tolerance: Tolerance, dtype: torch.dtype) -> bool:
    """Indices are `exact` by default, but among tied values `auto` knows that several are right."""
    are_indices = tolerance.keys() == {"exact"} and dtype in (torch.int32, torch.int64)
    return are_indices or not tolerance.keys() & PLAIN_RULES


def allows_any_method(tolerance: Tolerance) -> bool:
    """Whether the rules leave a kernel free in how it adds."""
    return tolerance.keys() & PLAIN_RULES <= {"auto"}


def keys_for_auto(tolerance: Tolerance, dtypes: Iterable[torch.dtype]) -> dict[str, str | int]:
    """A spec with a hand-set limit declares no precision. Its kernel may use tensor cores if the limit allows."""
    for dtype in (torch.bfloat16, torch.float16):
        if dtype in dtypes:
            return {"operands": name_of(dtype)}
    is_loose = max(tolerance.get(rule, 0) for rule in ("atol", "rtol", "relative_l2")) >= 1e-3
    return {"operands": "tf32"} if is_loose else {}


def not_finite(expected: Expected) -> Tensor:
    """An integer counts as not finite if the oracle gave NaN or Inf for it."""
    values = expected.terms[0][0] if is_integer(expected.dtype) else expected.first()
    found = torch.zeros(expected.shape, dtype=torch.bool, device=expected.device)
    for index in () if is_integer(values.dtype) else pieces(expected.shape):
        found[index] = ~widen(values[index]).isfinite()
    return found


def by_limit_or_auto(
    missed: Comparison,
    got: Tensor,
    expected: Expected,
    tolerance: Tolerance,
    ignored: Tensor | None,
    auto: Callable[[Tensor], Ruling] | None,
) -> Comparison:
    """For an output that has `missed` its tolerance. `auto` is None if it cannot follow the oracle."""
    if auto:
        # `auto` is shown the oracle's own value wherever the kernel's meets the limit.
        shown = torch.where(within_limits(got, expected, tolerance), expected.first(), got.to(expected.device))
        second, how = compare(shown, expected, {"auto": {}}, ignored, auto), "it misses `auto` too"
    elif "exact" in tolerance:
        return missed
    else:
        largest = widen(expected.first()).abs().nan_to_num(0, 0, 0).max().item()
        limit = max(GROSS * largest, tolerance.get("atol", 0), tolerance.get("lsb", 0))
        second, how = compare(got, expected, {"atol": limit}, ignored), "it is grossly wrong"
    if not second.problem:
        return replace(second, figures=missed.figures)
    headline = str(missed.problem).partition("\n")[0]
    problem = f"{headline}\nThe limit was chosen for other data, but {how}:\n{second.problem}"
    return replace(missed, problem=problem, margin=min(missed.margin, second.margin))
