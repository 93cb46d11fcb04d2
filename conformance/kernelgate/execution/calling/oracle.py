"""The oracle's answer to one draw, ready to judge any call's outputs."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.errors import OracleError, SpecError
from kernelgate.execution.calling import functions, settings
from kernelgate.execution.calling.binding import by_name
from kernelgate.execution.calling.blame import blaming_kernel, blaming_spec
from kernelgate.execution.device.devices import Device
from kernelgate.execution.inputs.masks import mask
from kernelgate.execution.inputs.objects import private_copy
from kernelgate.execution.memory.arena import Draw, is_plain_tensor, map_leaves
from kernelgate.execution.outcomes import KernelRaised, WrongForm
from kernelgate.numerics.bits import bits_differ, dense_copy, name_of
from kernelgate.numerics.comparison import Comparison, compare, wrong_form
from kernelgate.numerics.expected import Expected
from kernelgate.numerics.rounding import is_integer
from kernelgate.spec.plans import Function, Plan, TensorPlan, unsuited_rule

_FEW = 2048  # elements

Form = tuple[tuple[int, ...], torch.dtype]


def output_forms(plan: Plan, draw: Draw) -> dict[str, Form]:
    """The shape and dtype of each output. One that is written in place has its input's."""
    forms = {}
    for name, output in plan.outputs.items():
        if output and name not in plan.inputs:
            forms[name] = output.shape or (), getattr(torch, str(output.dtype))
        elif output:
            if not isinstance(value := draw.inputs[name], Tensor):
                raise SpecError(output.place, f"{name} is written in place, so its input must be a tensor")
            _check_declared(name, output, value, name_of(value.dtype))
            forms[name] = tuple(value.shape), value.dtype
    return forms


def check_forms(outputs: Mapping[str, Tensor], forms: Mapping[str, Form]) -> None:
    problems = [wrong_form(name, outputs[name], *form) for name, form in forms.items()]
    if any(problems):
        raise WrongForm("\n".join(filter(None, problems)))


class Reference:
    def __init__(self, plan: Plan, draw: Draw, device: Device) -> None:
        self.plan, self.draw, self.device = plan, draw, device
        self.outputs = {name: output for name, output in plan.outputs.items() if output}
        self.forms = output_forms(plan, draw)
        self.expected: dict[str, Expected] = {}
        self.masks: dict[str, Tensor] = {}
        self.targets: dict[str, Tensor] = {}  # what each derived output is compared with
        self.figures: dict[str, dict[str, float]] = {}

        try:
            answers = by_name(self._call(plan.oracle), list(self.outputs), plan, "the oracle")
        except WrongForm as error:
            raise OracleError(str(error)) from None
        for name, output in self.outputs.items():
            shape, dtype = self.forms[name]
            self.expected[name] = Expected.of(
                name, answers[name], shape, dtype, output.tolerance, self._comparison_device(shape)
            )
        for name, output in self.outputs.items():
            self._add_mask(name, output, self.expected[name].shape)
        # Ignored parts of in-place tensors that the oracle left alone, as a kernel may leave the poison there.
        self.untouched = {
            name: region & ~bits_differ(self._answers[name].to(region.device), draw.inputs[name])
            for name, region in draw.input_masks.items()
            if name in self.outputs
        }
        self._check_unjudged()
        if plan.derived:
            self._prepare_derived()

    def judge(self, outputs: Mapping[str, Tensor]) -> dict[str, Comparison]:
        results = {
            name: compare(outputs[name], self.expected[name], output.tolerance, self.masks.get(name))
            for name, output in self.outputs.items()
        }
        for name, output in self.plan.derived.items():
            assert output.source
            try:
                results[name] = self._compare_derived(name, self._call(output.source, outputs, on_kernel_outputs=True))
            except KernelRaised as error:
                results[name] = Comparison(f"{name}: on the kernel's outputs, {error}", math.inf)
        return results

    def forget_values(self) -> None:
        """Free the answer's memory. Nothing can be judged after this."""
        self.expected = {name: replace(expected, terms=(), error=None) for name, expected in self.expected.items()}

    def _call(
        self, reference: Function, outputs: Mapping[str, Tensor] | None = None, on_kernel_outputs: bool = False
    ) -> Any:
        """Call a function on private copies of what it names."""
        callee = functions.imported(reference)
        scope: dict[str, Any] = {"device": self.device.oracle_device} | self.plan.values | self.draw.inputs
        if outputs is not None:
            scope |= dict.fromkeys(self.plan.outputs) | dict(outputs)
        for name in scope.keys() & callee.names:
            scope[name] = map_leaves(self._private, name, scope[name])
        for name in (self.plan.outputs.keys() - scope.keys()) & set(callee.names) if outputs is None else ():
            form = self.forms.get(name)
            scope[name] = torch.zeros(form[0], dtype=form[1], device=self.device.oracle_device) if form else None
        call = callee.bound(scope)
        blaming = blaming_kernel if on_kernel_outputs else blaming_spec
        with blaming(reference), settings.full_precision(), self.device.stream_kept():
            result = call()
            self.device.synchronize()
        return result

    def _comparison_device(self, shape: Sequence[int]) -> torch.device:
        """Small outputs are compared on the CPU, which is quicker than launching each step on a device."""
        return self.device.oracle_device if math.prod(shape) > _FEW else torch.device("cpu")

    def _private(self, _: str, value: Any) -> Any:
        if is_plain_tensor(value):
            return dense_copy(value, self.device.oracle_device)
        value = private_copy(value)
        moved = isinstance(value, torch.nn.Module) and self.device.oracle_device != self.device.torch
        return value.to(self.device.oracle_device) if moved else value

    def _add_mask(self, name: str, output: TensorPlan, shape: tuple[int, ...]) -> None:
        if output.ignore is not None:
            self.masks[name] = mask(name, output, shape, lambda f: self._call(f, self._answers), self.device.torch)
        elif output.against in self.draw.input_masks:
            self.masks[name] = self.draw.input_masks[output.against]

    @functools.cached_property
    def _answers(self) -> dict[str, Tensor]:
        return {name: expected.first() for name, expected in self.expected.items()}

    def _check_unjudged(self) -> None:
        for name, output in self.outputs.items():
            if not output.tolerance:
                sources = [functions.imported(d.source) for d in self.plan.derived.values() if d.source]
                if sources and not any(name in source.names for source in sources):
                    raise SpecError(output.place, f"{name} has the tolerance `none`, but no derived output uses it")

    def _prepare_derived(self) -> None:
        for name, output in self.plan.derived.items():
            assert output.source
            own = _as_tensor(self._call(output.source, self._answers))
            target = _as_tensor(self.draw.inputs[output.against]) if output.against else own
            if not isinstance(own, Tensor) or not isinstance(target, Tensor):
                raise OracleError(f"{name}: {output.source} and what it is compared with must be tensors")
            _check_declared(name, output, own, name_of(_common(own.dtype, target.dtype)))
            self.targets[name] = target
            self._add_mask(name, output, tuple(target.shape))
            if output.against:
                result = self._compare_derived(name, own)
                if result.problem:
                    raise OracleError(
                        f"the oracle's own outputs miss the tolerance, so no kernel can be held to it: {result.problem}"
                    )
                self.figures[name] = {f"oracle_{key}": value for key, value in result.figures.items()}

    def _compare_derived(self, name: str, value: Any) -> Comparison:
        target, tolerance = self.targets[name], self.plan.derived[name].tolerance
        if not isinstance(value := _as_tensor(value), Tensor):
            return Comparison(f"{name}: the kernel's outputs give {type(value).__name__}, not a tensor", math.inf)
        dtype = _common(value.dtype, target.dtype)
        value, target = (_by_value(side, dtype) for side in (value, target))
        expected = Expected.of(
            name, target, tuple(target.shape), dtype, tolerance, self._comparison_device(target.shape)
        )
        return compare(value, expected, tolerance, self.masks.get(name))


def _as_tensor(value: Any) -> Any:
    return torch.from_numpy(np.array(value)) if isinstance(value, int | float | np.generic | np.ndarray) else value


def _by_value(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """In that dtype, with -0 turned into 0, since either may be chosen among tied values."""
    tensor = tensor.detach().to(dtype)
    return tensor if is_integer(dtype) else tensor + 0.0


def _common(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    """A dtype that holds the values of both."""
    if a == b and is_integer(a):
        return a
    if is_integer(a) != is_integer(b):
        return torch.float64
    return torch.promote_types(*(torch.float16 if d.itemsize == 1 and not is_integer(d) else d for d in (a, b)))


def _check_declared(name: str, output: TensorPlan, value: Tensor, compared_as: str) -> None:
    if output.shape not in (None, value.shape) or output.dtype not in (None, name_of(value.dtype)):
        raise SpecError(output.place, f"{name} is {name_of(value.dtype)} {list(value.shape)}, not as stated here")
    if cause := unsuited_rule(output.tolerance, compared_as):
        raise SpecError(output.place, cause)
