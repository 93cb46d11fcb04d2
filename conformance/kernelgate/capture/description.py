"""The plan of a call that was given with its arguments, and the two functions as that plan names them.

The engine passes a function the plan's tensors by name, and gets the outputs by name. Here those become the caller's
arguments, and come from the caller's kind of result.
"""

import json
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelgate.capture.arguments import PLACE, Arguments, Copies
from kernelgate.capture.results import Results
from kernelgate.cases.gradients import with_tensors
from kernelgate.cases.tensors import plan_tolerance
from kernelgate.engine.evidence.torch_code import flagged_operands
from kernelgate.engine.outcomes import Skip
from kernelgate.engine.overrides import watching
from kernelgate.model.errors import OracleError, unknown
from kernelgate.spec import document, fields
from kernelgate.spec.expressions import Expression
from kernelgate.spec.plans import Advice, Call, Function, Given, Neighbours, Plan, TensorPlan, gradient_of, upstream_of
from kernelgate.spec.vocabulary import DTYPES, FLOATS
from kernelgate.tensors import torch_private
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.seeds import seed_for

_ADVICE = Advice(
    skip='pass skip_checks=["{name}"]',
    in_place="If the kernel is meant to work in place, let the oracle write {name} too.",
    in_an_object="If the kernel is meant to write it, let the oracle write {name} too.",
    upstream='If the kernel may destroy those values, pass may_overwrite=["{name}"].',
    no_gradient='If the kernel has no backward pass, pass skip_checks=["grad"]',
    constant="If no launch ever writes an argument, as with weights, pass it as a torch.nn.Parameter.",
    precision="pass tolerance={{'auto': {keys}}}",
)


def rules_of(tolerance: str | Mapping[str, Any]) -> dict[str, Expression]:
    text = json.dumps(tolerance, default=lambda value: dict(value) if isinstance(value, Mapping) else str(value))
    if not (rules := fields.tolerance(document.parse(text, Path("--tolerance")))):
        raise ValueError("tolerance: `none` would compare nothing")
    return rules


class Description:
    """Making one runs the oracle, to learn the outputs."""

    def __init__(
        self,
        arguments: Arguments,
        rules: Mapping[str, Expression],
        skip_checks: dict[str, str],
        may_overwrite: Collection[str] = (),
        is_varied: bool = False,
    ) -> None:
        self.is_varied = is_varied  # kernelgate made these arguments from an example, so nobody has vouched for them
        self.arguments, self.rules, self.skip_checks = arguments, rules, skip_checks
        self.results, operands = _results_and_flagged_operands(arguments, rules)
        self._flagged = {"operands": operands} if operands else {}
        self.overwritten = self._tensors_named(may_overwrite)
        # Such a module is like a function only if each call finds it as it came.
        self._has_state = arguments.modules.has_lost_a_tensor or any(map(self._is_the_modules, self.results.written))
        self._has_state = self._has_state or self.results.depend_on_the_last_call()

        # What the kernel's calls have shown.
        self.interruption: BaseException | None = None  # Ctrl-C, or pytest's skip: the caller's business
        self.changed_on_the_host: list[str] = []
        self._graphs_leaves: set[int] | None = None  # the ids of those behind the outputs of the first call

    def plan(self, parameters: Collection[str] = ()) -> Plan:
        """With the gradients of the arguments that need one, and of these tensors inside objects."""
        arguments, results = self.arguments, self.results
        inputs = {
            name: replace(plan, scratch=True)
            if name in self.overwritten
            else replace(plan, constant=isinstance(arguments.tensors.get(name), torch.nn.Parameter))
            for name, plan in arguments.plans.items()
            if name not in results.buffers
        }
        outputs = {name: _dense_like(example) for name, example in results.returned.items()}
        outputs |= {name: arguments.plans[name] for name in results.written}
        wanted = [name for name in self.trainable() if name not in arguments.enclosed] + list(parameters)
        roots, reached = results.find_gradients(wanted) if wanted else ({}, [])
        has_floats = any(output.dtype in FLOATS for output in outputs.values())
        if wanted and has_floats and not (roots or parameters):
            warnings.warn("kernelgate judged no gradient, since no output of the oracle has one", stacklevel=5)
        wanted = [name for name in wanted if name in reached or name not in parameters] if reached else []

        kernel = self._function(arguments.kernel, lambda tensors: self._call_kernel(tensors, wanted))
        plan = Plan(
            id="kernelgate.check",
            inputs=dict(inputs),
            outputs={name: self._judged(name, output) for name, output in outputs.items()},
            positions=tuple(outputs),
            oracle=self._function(arguments.oracle, lambda tensors: self._call_oracle(tensors, wanted)),
            call=Call(kernel, (), None, {}),
            device=results.device.type,
            skip_checks=self.skip_checks,
            neighbours=Neighbours(find_larger=lambda: self._larger(parameters)),
            given={name: replace(arguments.given[name], stays=self._stays(name)) for name in inputs},
            open_dtypes=tuple(results.returned),
            advice=_ADVICE,
            is_unlisted=self.is_varied,
            has_unusual_data=self.is_varied,
            may_refuse=self.is_varied,
        )
        return self._with_gradients(plan, wanted, roots, reached) if wanted else plan

    def parameters(self) -> list[str]:
        """The tensors inside objects whose gradients are due, once the kernel has been called.

        One that the kernel reaches by another way, as through a closure, has no stand-in to get a gradient.
        """
        tensors, enclosed, trainable = self.arguments.tensors, self.arguments.enclosed, self.trainable()
        if not self._graphs_leaves and enclosed.issuperset(trainable):
            return []
        return [name for name in trainable if name in enclosed and id(tensors[name]) not in (self._graphs_leaves or ())]

    def trainable(self) -> list[str]:
        """A leaf that is written in place, as by an optimizer, gets no gradient."""
        tensors, results = self.arguments.tensors, self.results
        if "grad" in self.skip_checks or not torch.is_grad_enabled() or self.arguments.in_inference_mode:
            return []
        without = {*results.buffers, *(name for name in results.written if tensors[name].is_leaf)}
        return [name for name, tensor in tensors.items() if tensor.requires_grad and name not in without]

    def _with_gradients(self, plan: Plan, wanted: list[str], roots: Mapping[str, Tensor], reached: list[str]) -> Plan:
        tensors, results = self.arguments.tensors, self.results
        # An oracle may answer in a wider dtype than the kernel, whose own is then most often that of an input.
        narrowest = min((tensors[name].dtype for name in reached), key=lambda dtype: dtype.itemsize)
        generator, upstreams = torch.Generator().manual_seed(seed_for("upstream gradients")), {}
        for name, root in roots.items():
            dtype = root.dtype if root.dtype in self.arguments.floats or root.is_complex() else narrowest.to_real()
            values = torch.randn(root.shape, generator=generator, device="cpu")
            values.view(-1)[:1] = -1.54  # far from 0 and 1, since for a loss it is the only one
            upstreams[name] = values.to(results.device, dtype)

        gradients = {name: self._judged(name, _dense_like(tensors[name])) for name in wanted}
        arriving = {
            name: replace(_dense_like(values), scratch=upstream_of(name) in self.overwritten)
            for name, values in upstreams.items()
        }
        return replace(
            with_tensors(plan, gradients, arriving),
            given=dict(plan.given or {}) | {upstream_of(name): Given(values) for name, values in upstreams.items()},
            joined=frozenset([*roots, *map(gradient_of, reached)]),
        )

    def _judged(self, name: str, output: TensorPlan) -> TensorPlan:
        if name in self.arguments.enclosed and output.dtype not in FLOATS:  # such as a count of steps
            return replace(output, tolerance={"exact": 1})
        # As in a spec, `steps: dtype` names the inputs' dtype.
        wide_enough = [
            name_of(dtype) for dtype in self.arguments.floats if dtype.is_floating_point and dtype.itemsize > 1
        ]
        scope = {"dtype": min(wide_enough, key=lambda dtype: (DTYPES[dtype], dtype), default="float32")}
        rules = plan_tolerance(self.rules, PLACE, output.dtype, scope)
        return replace(output, tolerance=rules | {"auto": self._flagged | rules["auto"]} if "auto" in rules else rules)

    def _tensors_named(self, names: Collection[str]) -> set[str]:
        """The name of a container or an object stands for all the tensors in it."""
        arguments, found = self.arguments, set()
        known = [*arguments.plans, *arguments.objects, *map(upstream_of, self.results.returned)]
        for name in names:
            if not (paths := {path for path in known if path == name or path.startswith((f"{name}[", f"{name}."))}):
                raise ValueError(f"may_overwrite: {unknown('tensor argument', name, known)}")
            found |= paths
        return found

    def _is_the_modules(self, name: str) -> bool:
        return name in self.arguments.modules.tensors

    def _stays(self, name: str) -> bool:
        """The kernel's module may rightly keep a view of a weight, or its address."""
        given = self.arguments.given
        members = [other for other in self.arguments.tensors if name in (other, given[other].view_of)]
        changing = {*self.results.written, *self.overwritten}
        return all(self._is_the_modules(other) and other not in changing for other in members)

    def _larger(self, parameters: Collection[str]) -> Plan | None:
        """The first way of lengthening the arguments that the oracle takes for valid."""
        for arguments in self.arguments.lengthened():
            with suppress(OracleError, Skip):
                return Description(arguments, self.rules, self.skip_checks, self.overwritten).plan(parameters)
        return None

    def _function(self, target: Callable[..., Any], call: Callable[[dict[str, Tensor]], Any]) -> Function:
        module, name = str(getattr(target, "__module__", "")), getattr(target, "__name__", type(target).__name__)
        return Function(module, name, PLACE, lambda **tensors: call(tensors), tuple(self.arguments.tensors))

    def _call_oracle(self, tensors: dict[str, Tensor], tracked: list[str]) -> dict[str, Any]:
        copies = self.arguments.copies(tensors, tracked)
        return self.results.answers(self.arguments.call_oracle(copies), copies)

    def _call_kernel(self, tensors: dict[str, Tensor], tracked: list[str]) -> dict[str, Any]:
        """Objects are copied as part of the call, so that a graph's replay starts from their first state too."""
        if self.interruption:
            raise self.interruption
        arguments = self.arguments
        # What it has cached from the last call's parameters would lead no gradient to these.
        self._has_state |= any(map(self._is_the_modules, tracked)) and arguments.modules.holds_a_graph()
        copies = arguments.copies(tensors, tracked)
        watching.note_kernel(arguments.kernel)
        try:
            result = arguments.call_kernel(copies, self._has_state)
        except BaseException as error:
            self.interruption = None if isinstance(error, Exception | SystemExit) else error
            raise
        outputs = self.results.outputs(result, copies)
        if self._graphs_leaves is None:
            self._note_first_call(outputs, copies)
        return outputs

    def _note_first_call(self, outputs: Mapping[str, Any], copies: Copies) -> None:
        self.changed_on_the_host = self.results.changed_on_the_host(copies)
        self._graphs_leaves = _leaves_behind([*outputs.values(), *map(copies.tensors.get, self.results.written)])


class _Operators(torch_private.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(torch_private.operator_facts(operator).name)
        return operator(*args, **(kwargs or {}))


def _results_and_flagged_operands(arguments: Arguments, rules: Collection[str]) -> tuple[Results, str | None]:
    """`tf32`, if torch's flag allows it in one of the oracle's operators. 16-bit operands are as coarse already."""

    def allow_tf32(operators: Iterable[str]) -> bool:
        return any(flagged_operands(name, arguments.device) == "tf32" for name in operators)

    is_single = torch.float32 in arguments.floats and not {torch.float16, torch.bfloat16} & {*arguments.floats}
    if not ("auto" in rules and is_single and allow_tf32(["mm", "convolution", "rnn"])):
        return Results(arguments), None
    with torch_private.without_compiling(), _Operators() as seen:
        results = Results(arguments)
    return results, "tf32" if allow_tf32(seen.names) else None


def _dense_like(tensor: Tensor) -> TensorPlan:
    return TensorPlan(PLACE, tuple(tensor.shape), name_of(tensor.dtype))


def _leaves_behind(outputs: Iterable[Any]) -> set[int]:
    nodes = [output.grad_fn for output in outputs if isinstance(output, Tensor) and output.grad_fn]
    seen = set(nodes)
    while nodes:
        new = {node for node, _ in nodes.pop().next_functions if node} - seen
        seen |= new
        nodes += new
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
