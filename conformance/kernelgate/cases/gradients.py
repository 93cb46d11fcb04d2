"""`grad: true` makes forward and backward one derived kernel, with more inputs and more outputs.

Each float output y gains the input `y.upstream`, and each such input x gains the output `x.grad`.
"""

from collections.abc import Mapping
from dataclasses import replace

from kernelgate.cases.tensors import Scope, plan_tolerance
from kernelgate.model.errors import SpecError
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Function, Plan, TensorPlan, gradient_of, upstream_of

DIFFERENTIABLE = ("bfloat16", "float16", "float32", "float64", "complex64", "complex128")


def with_gradients(plan: Plan, spec: Spec, scope: Scope) -> Plan:
    """`spec` is as the case's implementation sees it."""
    gradients = {}
    for name, tensor in plan.inputs.items():
        declared = spec.inputs.get(name)
        if tensor and declared and declared.grad:
            place = declared.place("grad")
            if tensor.dtype not in (None, *DIFFERENTIABLE):
                raise SpecError(place, f"`grad` needs a float dtype of 16 bits or more, and {name} is {tensor.dtype}")
            tolerance = plan_tolerance(declared.grad, place, tensor.dtype, scope)
            gradients[name] = TensorPlan(place, tensor.shape, tensor.dtype, ignore=tensor.ignore, tolerance=tolerance)
    if not gradients:
        return plan
    upstreams = _upstreams(plan, spec)
    if not upstreams:
        raise SpecError(next(iter(gradients.values())).place, "`grad` needs a float output to differentiate")
    return with_tensors(plan, gradients, upstreams)


def with_tensors(plan: Plan, gradients: Mapping[str, TensorPlan], upstreams: Mapping[str, TensorPlan]) -> Plan:
    """Both are by the name of the tensor that they belong to."""
    return replace(
        plan,
        inputs=plan.inputs | {upstream_of(name): tensor for name, tensor in upstreams.items()},
        outputs=plan.outputs | {gradient_of(name): tensor for name, tensor in gradients.items()},
        differentiated=tuple(gradients),
        upstreams=tuple(upstreams),
    )


def _upstreams(plan: Plan, spec: Spec) -> dict[str, TensorPlan]:
    found = {}
    for name, output in plan.outputs.items():
        if not output or spec.outputs[name].grad == {}:
            continue
        like = plan.inputs.get(name) or output
        shape, dtype = output.shape if like.shape is None else like.shape, like.dtype or output.dtype
        if shape is None or dtype is None:
            raise SpecError(output.place, f"with `grad`, {name} needs a `shape` and a `dtype`, or `grad: false`")
        if dtype in DIFFERENTIABLE:
            if isinstance(region := output.ignore, Function):
                raise SpecError(
                    output.place, f"with `grad`, the `ignore` of {name} must be a slice; or say `grad: false`"
                )
            found[name] = TensorPlan(output.place, shape, dtype, zeros=region)
    return found
