"""Inputs that a kernel quantizes by design, as a key such as `inputs.q: int8` declares."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernelgate.model.errors import OracleError, unknown
from kernelgate.spec.vocabulary import INT8, OF_AN_INPUT
from kernelgate.tolerance.auto.precision import Precision, format_of

# Of an input's nonzero values, the share that may round to zero. In int8, normal data loses about a fiftieth.
_MOST_LOST = 0.1


def int8_step(values: Tensor) -> Tensor:
    """With one scale for them all. A scale for each block or row only makes the steps smaller."""
    return values.nan_to_num(0, 0, 0).abs().max() / torch.iinfo(torch.int8).max


def lost_input(precision: Precision, inputs: Mapping[str, Any]) -> str | None:
    """One of which its format keeps too little. Its errors are then no small noise, and a few runs cannot bound them.

    Raises OracleError if the precision names no float input. One that this case lacks is None, and will do.
    """
    floats = [name for name, value in inputs.items() if isinstance(value, Tensor) and value.is_floating_point()]
    for name, _ in precision.inputs:
        if name not in floats and (name not in inputs or inputs[name] is not None):
            raise OracleError(f"in the precision `{OF_AN_INPUT}{name}`: {unknown('float input', name, floats)}")
    return next((name for name, target in precision.inputs if name in floats and _is_lost(inputs[name], target)), None)


def _is_lost(values: Tensor, target: str | int) -> bool:
    if not (sizes := values.float().abs()).numel():
        return False
    least: Tensor | float
    if target == INT8:
        least = int8_step(sizes) / 2
    else:  # a kernel scales values into the range of an 8-bit float
        least = form.tiny * form.roundoff if (form := format_of(target)).bits >= 8 else 0
    return bool(((sizes > 0) & (sizes < least)).sum() > _MOST_LOST * sizes.count_nonzero())
