"""Which elements of a tensor are ignored."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelgate.engine.usercode.blame import blaming_spec
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.spec.plans import Function, TensorPlan


def mask(
    name: str, plan: TensorPlan, shape: tuple[int, ...], compute: Callable[[Function], Any], device: torch.device
) -> Tensor:
    """Which elements of a tensor `ignore` covers."""
    if isinstance(plan.ignore, Function):
        found = compute(plan.ignore)
        if not isinstance(found, Tensor) or found.dtype != torch.bool:
            raise OracleError(f"{plan.ignore} must return a bool tensor for the ignored region of {name}")
        with blaming_spec(f"fitting the mask from {plan.ignore} to {name}"):
            return found.to(device, copy=True).expand(shape)
    assert plan.ignore is not None
    found = torch.zeros(shape, dtype=torch.bool, device=device)
    try:
        found[plan.ignore] = True
    except IndexError as error:
        raise SpecError(plan.place, f"`ignore` does not fit {name}: {error}") from None
    return found
