"""Find, with no data, the cases in which a fault's trigger holds. In any other its kernel is the right one."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from benchmarks.aimed.faults import Call, Fault
from kernelgate.cases.expansion import Case
from kernelgate.model.verdict import Verdict
from kernelgate.spec import variations
from kernelgate.spec.plans import Plan, TensorPlan
from kernelgate.worker.runner import Result, Runner

_OTHER_WIDTH = {"int32": "int64", "int64": "int32"}


class _Rehearsal(Runner):
    """Answers as the kernel would decline, so that the engine offers it the same stand-ins."""

    def __init__(self, fault: Fault) -> None:
        self.fault, self.triggered = fault, 0

    def judge(self, case: Case) -> Result:
        plan = case.plan()
        if lacking := tuple(name for name in plan.features if name in self.fault.lacks):
            return Result(case, Verdict(left_out=lacking))
        call = _call_of(plan)
        if self.fault.refuses and self.fault.refuses(call):
            return Result(case, Verdict(evidence="rejected"))
        self.triggered += bool(self.fault.trigger(call))
        return Result(case, Verdict())


def reaching(fault: Fault, cases: Iterable[Case]) -> list[Case]:
    """By themselves or by a stand-in."""

    def reaches(case: Case) -> bool:
        (rehearsal := _Rehearsal(fault)).judge_its_shape(case)
        return rehearsal.triggered > 0

    return list(filter(reaches, cases))


def _call_of(plan: Plan) -> Call:
    tensors = {name: tensor and _without_data(tensor) for name, tensor in plan.inputs.items()}
    values: dict[str, Any] = plan.values | tensors | {"dtype": getattr(torch, plan.values["dtype"])}
    return Call(**values)


def _without_data(tensor: TensorPlan) -> Tensor | None:
    if tensor.shape is None or tensor.dtype is None:
        return None
    shape, layout = tensor.shape, tensor.layout
    dtype = getattr(torch, _OTHER_WIDTH[tensor.dtype] if layout == "other_width" else tensor.dtype)
    strides, offset = tensor.strides or variations.dense_strides(shape), 0
    if layout == "offset":
        offset = variations.offset_of(tensor.variant, dtype.itemsize)
    elif layout == "far":
        far = variations.far_dimension(shape, tensor.variant)
        strides = tuple(2**32 if dim == far else stride for dim, stride in enumerate(strides))
    elif layout and layout != "other_width":
        strides = variations.strides_of(layout, shape, tensor.variant)
    return torch.empty(2**40, dtype=dtype, device="meta").as_strided(shape, strides, offset)
