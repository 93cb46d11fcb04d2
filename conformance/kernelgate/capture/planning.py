"""The plan of a case that has no spec."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.capture.arguments import Arguments
from kernelgate.capture.results import Results
from kernelgate.capture.training import Training, find_training
from kernelgate.cases.gradients import with_tensors
from kernelgate.cases.tensors import plan_tolerance
from kernelgate.model.errors import Place
from kernelgate.spec import document, fields
from kernelgate.spec.expressions import Expression
from kernelgate.spec.plans import Call, Function, Plan, TensorPlan
from kernelgate.spec.vocabulary import DTYPES
from kernelgate.tensors.bits import name_of

_PLACE = Place(Path("kernelgate.check"), 0)


class Given(NamedTuple):
    """What the caller passed."""

    kernel: Callable[..., Any]
    oracle: Callable[..., Any]
    arguments: Arguments
    results: Results
    rules: Mapping[str, Expression]
    skip_checks: dict[str, str]
    training: Training | None

    @classmethod
    def of(
        cls,
        kernel: Callable[..., Any],
        oracle: Callable[..., Any],
        arguments: Arguments,
        rules: Mapping[str, Expression],
        skip_checks: dict[str, str],
    ) -> "Given":
        """Runs the oracle, to learn the outputs."""
        results = Results(oracle, arguments)
        training = None if "grad" in skip_checks else find_training(arguments, results)
        return cls(kernel, oracle, arguments, results, rules, skip_checks, training)


def rules_of(tolerance: str | Mapping[str, Any]) -> dict[str, Expression]:
    text = json.dumps(tolerance, default=lambda value: dict(value) if isinstance(value, Mapping) else str(value))
    if not (rules := fields.tolerance(document.parse(text, Path("--tolerance")))):
        raise ValueError("tolerance: `none` would compare nothing")
    return rules


def plan_of(given: Given, dtypes: Mapping[str, torch.dtype] | None = None) -> Plan:
    """`dtypes` are those of the outputs that the kernel returns. Until they are known, the oracle's stand in."""
    tensors, results = given.arguments.tensors, given.results
    # As in a spec, `steps: dtype` names the inputs' dtype.
    wide_enough = [name_of(dtype) for dtype in results.input_dtypes if dtype.itemsize > 1]
    scope = {"dtype": min(wide_enough, key=lambda name: (DTYPES[name], name), default="float32")}

    def output(like: Tensor, dtype: torch.dtype) -> TensorPlan:
        tolerance = plan_tolerance(given.rules, _PLACE, name_of(dtype), scope)
        return TensorPlan(_PLACE, tuple(like.shape), name_of(dtype), tolerance=tolerance)

    outputs: dict[str, TensorPlan | None] = {
        name: output(like, (dtypes or {}).get(name, like.dtype)) for name, like in results.returned.items()
    }
    outputs |= {name: output(tensors[name], tensors[name].dtype) for name in results.written}
    inputs = {name: tensor for name, tensor in tensors.items() if name not in results.buffers}
    plan = Plan(
        id="kernelgate.check",
        data_key="",
        large=False,
        values={},
        inputs={
            name: TensorPlan(_PLACE, tuple(t.shape), name_of(t.dtype), constant=isinstance(t, torch.nn.Parameter))
            for name, t in inputs.items()
        },
        outputs=outputs,
        derived={},
        prepared=frozenset(),
        positions=tuple(outputs),
        oracle=_function(given.oracle),
        call=Call(_function(given.kernel), (), None, {}),
        device=results.device.type,
        emulate=False,
        min_capability=None,
        deterministic=True,
        skip_checks=given.skip_checks,
        rejections=(),
        unclaimed={},
        functions=(),
        other_calls=(),
        other_functions=(),
        has_spec=False,
    )
    if not (training := given.training):
        return plan
    gradients = {name: output(tensors[name], tensors[name].dtype) for name in training.passes.wanted}
    upstreams = {name: TensorPlan(_PLACE, tuple(t.shape), name_of(t.dtype)) for name, t in training.upstreams.items()}
    return with_tensors(plan, gradients, upstreams)


def _function(target: Callable[..., Any]) -> Function:
    """For messages alone."""
    return Function(str(getattr(target, "__module__", "")), getattr(target, "__name__", type(target).__name__), _PLACE)
