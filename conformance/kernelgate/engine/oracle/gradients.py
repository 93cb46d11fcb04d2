"""The expected gradients, from autograd of the oracle."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from kernelgate.answers import Bounded, MulAdd, OneOf
from kernelgate.engine.usercode.gradients import Differentiated, Forward, Passes, differentiate
from kernelgate.model.errors import OracleError
from kernelgate.spec.plans import Plan, gradient_of, upstream_of
from kernelgate.tensors.trees import map_leaves
from kernelgate.tolerance.auto.saving import SavedResults
from kernelgate.tolerance.auto.stored_gradients import allow_stored_gradients
from kernelgate.tolerance.auto.weighted_means import allow_means_from_outputs


def differentiate_oracle(
    oracle: Forward, arguments: Mapping[str, Any], plan: Plan, is_followed: bool
) -> Differentiated:
    """Its `result` has every answer by name, the gradients too."""
    names = [*plan.differentiated, *map(upstream_of, plan.upstreams)]
    for name in plan.differentiated:
        if not isinstance(value := arguments[name], Tensor) or not (value.is_floating_point() or value.is_complex()):
            raise OracleError(f"`grad` needs a float tensor, and {name} is not one")
    saved = SavedResults(min((arguments[name].dtype.to_real() for name in names), key=lambda dtype: dtype.itemsize))

    def forward(tracked: dict[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        with saved.rounded() if is_followed else nullcontext():
            answers = oracle(tracked)[1]
            values = {name: _one_value(answers[name]) for name in plan.upstreams}
        if is_followed:
            allow_means_from_outputs(values.values(), saved.dtype)
            allow_stored_gradients(values.values(), saved.dtype)
            for value in values.values():
                saved.note_output(value)
        return answers, values

    # On this thread, where the follower's state is.
    with torch.autograd.set_multithreading_enabled(False):
        found = differentiate(forward, arguments, Passes(plan.differentiated, plan.upstreams), plan)
    if not found.joined & set(map(gradient_of, plan.differentiated)) and all(arguments[name].numel() for name in names):
        inputs = " or ".join(plan.differentiated)
        raise OracleError(
            f"autograd finds no way from {inputs} to an output of the oracle; does it detach, or leave torch?"
        )
    answers = {name: _detached(answer) for name, answer in found.result.items()}
    return found._replace(result=answers | found.gradients)


def _one_value(answer: Any) -> Any:
    match answer:
        case Bounded(value):
            return _one_value(value)
        case OneOf():
            return _one_value(answer.candidates[0])
        case MulAdd(a, b, c):
            return a * b + c
    return answer


def _detached(answer: Any) -> Any:
    if isinstance(answer, OneOf):
        return OneOf(*map(_detached, answer.candidates))
    if isinstance(answer, Bounded | MulAdd):
        return type(answer)(*map(_detached, vars(answer).values()))
    return map_leaves(lambda _, leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, "", answer)
