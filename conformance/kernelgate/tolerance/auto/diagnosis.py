"""Say what a failure under `auto` looks like, and which declarations could permit it."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from kernelgate.spec.vocabulary import CHAIN
from kernelgate.tensors.rounding import is_integer, widen
from kernelgate.tolerance.auto.arithmetic import Trace
from kernelgate.tolerance.auto.estimate import Outcome
from kernelgate.tolerance.auto.measuring import Errors
from kernelgate.tolerance.auto.operators import Kind
from kernelgate.tolerance.auto.precision import Precision, format_of

Keys = Mapping[str, str | int]


def lean(got: Tensor, outcome: Outcome) -> str | None:
    """If the errors clearly have a direction, in words."""
    sums = torch.zeros(5, dtype=torch.float64, device=got.device)
    for index in outcome.spread.exact.pieces():
        errors = Errors(got, outcome.spread, index, outcome.excused)
        away = ((widen(errors.got) - widen(errors.rounded)) * errors.values.sign()).masked_fill(errors.is_right, 0)
        parts = torch.stack([away, away.abs(), away.square(), errors.values.abs(), errors.step])
        sums += parts.nan_to_num(0, 0, 0).reshape(5, -1).sum(1)
    total, unsigned, squares, size, steps = sums.tolist()
    if total * total <= 16 * squares or abs(total) < unsigned / 2:  # it may be chance, or it explains little
        return None
    if abs(total) > 1.25 * steps:
        return f"the values are {100 * abs(total) / size:.3g}% too {'small' if total < 0 else 'large'}, on average"
    return "errors lean toward zero, as from truncation" if total < 0 else "errors lean away from zero"


def coarser_declarations(keys: Keys, dtype: torch.dtype, trace: Trace, has_long_sums: bool) -> Iterator[Keys]:
    """Each changes one key. Those that permit the least come first."""
    if has_long_sums:
        yield {"sums": CHAIN}
    declared = Precision.declared(keys, dtype)
    for key, values in _candidates(dtype, trace).items():
        current = getattr(declared, key) or max(trace.operands, key=lambda each: each.bits)
        coarser = sorted({value for value in values if format_of(value).bits < current.bits}, key=_fineness)
        yield from ({key: value} for value in coarser)


def _fineness(value: str | int) -> tuple[int, str]:
    return -format_of(value).bits, str(value)


def _candidates(dtype: torch.dtype, trace: Trace) -> dict[str, list[str | int]]:
    """What kernels on such tensors are known to do."""
    formats = trace.formats | (set() if is_integer(dtype) else {format_of(dtype.to_real())})
    eight_bit = [each.name for each in formats if 1 < each.bits < 8]
    halves = [each.name for each in formats if each.bits in (8, 11)]
    narrow: list[str | int] = [*(halves or ["float16", "bfloat16"]), "float32"]
    found: dict[str, list[str | int]] = {}
    if Kind.PRODUCT in trace.kinds:
        found["operands"] = [*(halves or ["tf32", "bfloat16"]), "float32", *eight_bit]
    if trace.kinds & {Kind.FUNCTION, Kind.EXPONENTIAL, Kind.POWER}:
        found["functions"] = [16, 12, 10]
    found["steps"] = narrow
    if trace.kinds & {Kind.PRODUCT, Kind.SUM}:
        found["sums"] = [*narrow, 14, 13] if eight_bit else narrow
    return found
