"""The shapes and dtypes that a case's outputs must have."""

from collections.abc import Mapping

import torch
from torch import Tensor

from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.outcomes import WrongForm
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.spec.plans import Plan, TensorPlan, gradient_of, unsuited_rule
from kernelgate.tensors.bits import name_of
from kernelgate.tolerance.comparison import wrong_form

Form = tuple[tuple[int, ...], torch.dtype]


def output_forms(plan: Plan, draw: Draw) -> dict[str, Form]:
    """The shape and dtype of each output. One that is written in place has its input's."""
    forms = {}
    for name in plan.differentiated:
        if not isinstance(value := draw.inputs[name], Tensor):
            raise OracleError(f"`grad` needs a float tensor, and {name} is a {type(value).__name__}")
        forms[gradient_of(name)] = tuple(value.shape), value.dtype
    for name, output in plan.forward.outputs.items():
        if output and name not in plan.inputs:
            forms[name] = output.shape or (), getattr(torch, str(output.dtype))
        elif output:
            if not isinstance(value := draw.inputs[name], Tensor):
                raise SpecError(output.place, f"{name} is written in place, so its input must be a tensor")
            check_declared(name, output, value, name_of(value.dtype))
            forms[name] = tuple(value.shape), value.dtype
    return forms


def check_forms(outputs: Mapping[str, Tensor], forms: Mapping[str, tuple[tuple[int, ...], torch.dtype | None]]) -> None:
    problems = [
        wrong_form(name, outputs[name], shape, dtype or outputs[name].dtype) for name, (shape, dtype) in forms.items()
    ]
    if any(problems):
        raise WrongForm("\n".join(filter(None, problems)))


def check_declared(name: str, output: TensorPlan, value: Tensor, compared_as: str) -> None:
    if output.shape not in (None, value.shape) or output.dtype not in (None, name_of(value.dtype)):
        raise SpecError(output.place, f"{name} is {name_of(value.dtype)} {list(value.shape)}, not as stated here")
    if cause := unsuited_rule(output.tolerance, compared_as):
        raise SpecError(output.place, cause)
