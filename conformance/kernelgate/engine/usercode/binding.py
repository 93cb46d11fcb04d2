"""Join a kernel to a case: its arguments, the way that it delivers each output, and names that nothing uses."""

import copy
import functools
import itertools
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from kernelgate.engine.memory.arena import Arena, Draw
from kernelgate.engine.memory.poison import Zone
from kernelgate.engine.memory.slots import Layout
from kernelgate.engine.outcomes import WrongForm
from kernelgate.engine.usercode import features, functions, importing
from kernelgate.engine.usercode.gradients import Passes, differentiate
from kernelgate.model.errors import SpecError, counted, suggestion
from kernelgate.spec.plans import Plan, TensorPlan, gradient_of, unsuited_rule, upstream_of
from kernelgate.spec.vocabulary import SEED
from kernelgate.tensors import arrays
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.trees import is_plain_tensor, last_key, leaves, leaves_of_result, root_of
from kernelgate.tensors.views import form


class AlsoReturned(NamedTuple):
    may_be: list[str]  # the written outputs that have its shape and dtype
    tensor: Tensor


class Kernel:
    def __init__(self, plan: Plan) -> None:
        self.passes = Passes.of(plan)
        self.plan, self.forward, call = plan, plan.forward, plan.call
        self.callee, self.settings = importing.import_kernel(call.function)
        if call.arrays:
            self.callee = replace(self.callee, function=arrays.on_tensors(self.callee.function, call.arrays))
        if self.callee.parameters is None and call.args is None and not call.kwargs:
            raise SpecError(call.function.place, f"the signature of {call.function} names nothing; give `args`")
        withheld = features.left_at_defaults(plan, self.callee)
        known = [*plan.values, *self.forward.inputs, *self.forward.outputs]
        available = [name for name in known if name not in withheld]
        self._chosen = self.callee.select(available, len(call.args or ()), call.kwargs)
        self.names = {parameter.name for parameter in self._chosen} - call.kwargs.keys()
        self.names.update(*(expression.names for expression in (*(call.args or ()), *call.kwargs.values())))
        self.names.update(map(upstream_of, plan.upstreams))
        given = {*self.callee.names[: len(call.args or ())], *call.kwargs, *self.names, *withheld}
        self.unfilled = [name for name in self.callee.names if name not in given]
        if plan.is_random and SEED not in self.names:  # it has a generator of its own
            self.plan = replace(plan, deterministic=False)
        present = [name for name, output in plan.outputs.items() if output]
        self._optional = features.optional_outputs(plan, self.names)
        taken = {*self.names, *plan.inputs}
        self.returned = [name for name in present if name not in taken and name not in plan.items_in_place]
        self.written = [name for name in present if name not in self.returned]

    def with_passes(self, passes: Passes) -> Self:
        """This kernel, differentiated in another way."""
        other = copy.copy(self)
        left_out = set(map(gradient_of, set(self.plan.differentiated) - set(passes.wanted)))
        other.passes, other.returned = passes, [name for name in self.returned if name not in left_out]
        return other

    def with_callee(self, callee: functions.Callee) -> Self:
        other = copy.copy(self)
        other.callee = callee
        return other

    def add_buffers(self, arena: Arena, data: Draw) -> None:
        """Once the inputs are drawn, which also shows how many tensors a list that is written in place has."""
        self.plan = with_items(self.plan, data.inputs)
        self.forward, arena.plan = self.plan.forward, with_items(arena.plan, data.inputs)
        self.written = [name for name, output in self.plan.outputs.items() if output and name not in self.returned]
        for name in self.written:
            output = self.plan.outputs[name]
            assert output
            if arena.template_of(name, None) is None:
                if (layout := Layout.of(output)).overlaps:
                    raise SpecError(output.place, f"the strides of the output {name} make elements overlap")
                arena.template[name] = arena.add(name, layout, Zone("unwritten", f"what {name} held before the call"))

    def arguments(self, arena: Arena, data: Draw) -> dict[str, Any]:
        """The inputs and buffers that the kernel takes, by the spec's names."""
        own = {name: arena.argument_of_the_kernel(name, data) for name in arena.template if name in self.names}
        return data.plan.values | own if data.plan else own

    def bound_step(self, arena: Arena, data: Draw) -> Callable[[], Any]:
        """The implementation's `plan`."""
        assert self.plan.step
        callee = functions.imported(self.plan.step, under_test=True)
        tensors = {name: arena.argument(name, data) for name in arena.template}
        scope = {"device": arena.device} | (data.plan or self.plan).values | tensors
        withheld = features.left_at_defaults(self.plan, callee)
        return callee.bound({name: value for name, value in scope.items() if name not in withheld})

    def has_own_scalars_in(self, data: Draw) -> bool:
        """Whether it takes a scalar or an object in which this data differs from the case's."""
        return not self.names.isdisjoint([*data.own_arguments, *self.plan.changes_in(data.plan)])

    def bound(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        call = self._bound_forward(arguments)  # at once, so that a mistake in the spec is not taken for the kernel's
        if not self.passes:
            return call
        return functools.partial(differentiate, self._run_forward, arguments, self.passes, self.plan)

    def _run_forward(self, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        result = self._bound_forward(arguments)()
        outputs = self._returned_by_forward(result) | {name: arguments.get(name) for name in self.written}
        return result, outputs

    def _returned_by_forward(self, result: Any) -> dict[str, Any]:
        wanted = [name for name in self.returned if name in self.forward.outputs]
        if optional := [name for name in self._optional if name in wanted]:
            named = _named(result, wanted, self.forward) or {}
            if lacking := [name for name in optional if name not in named]:
                raise features.left_out(self.plan, lacking, "returns", self.unfilled)
        return by_name(result, wanted, self.forward, "the kernel") if wanted else {}

    def _bound_forward(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        scope = self.plan.values | dict(arguments)
        args = [expression(scope) for expression in self.plan.call.args or ()]
        kwargs = {name: expression(scope) for name, expression in self.plan.call.kwargs.items()}
        return self.callee.bound(scope, args, kwargs, self._chosen)

    def outputs(self, arena: Arena, result: Any) -> dict[str, Tensor]:
        """Where each output is, after a call that gave `result`."""
        outputs = self._returned_by_forward(result.result if self.passes else result)
        outputs |= result.gradients if self.passes else {}
        for name, given in outputs.items():
            if not isinstance(value := arrays.as_tensor(given), Tensor) or value.layout != torch.strided:
                raise WrongForm(f"{name}: the kernel returned {type(value).__name__}, not a dense tensor")
            if value.device != arena.device:
                raise WrongForm(f"{name}: the kernel returned a tensor on {value.device}, not on {arena.device}")
            outputs[name] = value.detach().resolve_conj().resolve_neg()
        return outputs | {name: arena.argument(name) for name in self.written}

    def also_returned(self, arena: Arena, result: Any, outputs: Mapping[str, Tensor]) -> list[AlsoReturned]:
        """The returned tensors that look like an output which the kernel writes, but are not that tensor."""
        result = result.result if self.passes else result
        if not self.written or result is None:
            return []
        values = [value for value in leaves("", result).values() if is_plain_tensor(value) and value.numel()]
        # If it returns an output itself, nothing else stands for that one.
        unreturned = [name for name in self.written if not any(_is_same_memory(v, outputs[name]) for v in values)]
        if not unreturned:
            return []
        writable = [arena.slots[slot].view(view) for slot, views in arena.writable.items() for view in views]
        explained = [*outputs.values(), *writable, *filter(is_plain_tensor, self._unjudged_results(result))]
        found = []
        for value in values:
            alike = [name for name in unreturned if form(outputs[name]) == form(value)]
            if alike and not any(_is_same_memory(value, other) for other in explained):
                found.append(AlsoReturned(alike, value.detach()))
        return found

    def _unjudged_results(self, result: Any) -> list[Any]:
        """What the kernel returned for outputs that this case lacks, or that an extending spec removed."""
        named = _named(result, [name for name in self.returned if name in self.forward.outputs], self.forward) or {}
        others = [name for name in self.plan.positions if name not in self.written]
        if not isinstance(result, Mapping) and len(values := _in_order(result)) == len(others):
            # By position this could also be a buffer. A kernel that takes one usually returns it, so that comes first.
            takes_a_buffer = any(name not in self.plan.inputs for name in self.written)
            if not takes_a_buffer or any(name not in self.plan.outputs for name in others):
                return values
        return [named[name] for name in others if name in named]


def with_items(plan: Plan, inputs: Mapping[str, Any]) -> Plan:
    """Where a container is written in place, each of its tensors becomes an output, such as `params[0]`."""
    outputs: dict[str, TensorPlan | None] = {}
    items: dict[str, list[str]] = {}
    for name, output in plan.outputs.items():
        tensors = {path: leaf for path, leaf in leaves(name, inputs.get(name)).items() if isinstance(leaf, Tensor)}
        if not output or not tensors or name in tensors:
            outputs[name] = output
            continue
        items[name] = list(tensors)
        for path, tensor in tensors.items():
            if cause := unsuited_rule(output.tolerance, name_of(tensor.dtype)):
                raise SpecError(output.place, f"{path}: {cause}")
            outputs[path] = replace(output, shape=tuple(tensor.shape), dtype=name_of(tensor.dtype))
    if not items:
        return plan
    positions = tuple(path for name in plan.positions for path in items.get(name, [name]))
    return replace(plan, outputs=outputs, positions=positions, items_in_place=tuple(itertools.chain(*items.values())))


def _is_same_memory(a: Tensor, b: Tensor) -> bool:
    return (a.data_ptr(), a.stride(), form(a)) == (b.data_ptr(), b.stride(), form(b))


def _in_order(result: Any) -> list[Any]:
    if result is None:
        return []
    return list(result) if isinstance(result, tuple | list) else [result]


def _named(result: Any, wanted: list[str], plan: Plan) -> Mapping[Any, Any] | None:
    """What a function returned, by name: a dict or a dataclass, or the outputs in order, however they are nested.

    In order, those that are not wanted may be there or not.
    """
    if len(wanted) == 1 and isinstance(result, Tensor):
        return {wanted[0]: result}
    if is_dataclass(result) and all(hasattr(result, root_of(name)) for name in wanted):
        result = {name: getattr(result, name) for name in map(root_of, plan.positions) if hasattr(result, name)}
    if isinstance(result, Mapping):
        inner = [leaves(str(key), value) for key, value in result.items()] if plan.items_in_place else []
        return ChainMap(dict(result), *inner) if inner else result
    present = [name for name, output in plan.outputs.items() if output]
    unwritten = [name for name in plan.positions if name in wanted or name not in present]
    orders = (wanted, present, list(plan.outputs), unwritten, plan.positions)

    def in_order(values: list[Any]) -> dict[str, Any] | None:
        return next((dict(zip(order, values, strict=True)) for order in orders if len(order) == len(values)), None)

    named = in_order(_in_order(result))
    if result is None or (named and all(isinstance(named[name], Tensor) for name in wanted)):
        return named
    nested = leaves_of_result(result)
    if not (ordered := in_order(list(nested.values()))):
        return named
    # A key or a field that names an output counts for more than its place.
    keyed = {key: leaf for path, leaf in nested.items() if (key := last_key(path)) in ordered}
    others = [leaf for path, leaf in nested.items() if last_key(path) not in keyed]
    if len(keyed) + len(others) != len(ordered):  # a name that comes twice says nothing
        return ordered
    return keyed | dict(zip([name for name in ordered if name not in keyed], others, strict=True))


def by_name(result: Any, wanted: list[str], plan: Plan, who: str) -> dict[str, Any]:
    """The wanted outputs, from what a function returned. Raises WrongForm if one is missing."""
    named = _named(result, wanted, plan)
    if named is None:
        found = "None" if result is None else counted(len(_in_order(result)), "value")
        raise WrongForm(f"{who} returned {found}; expected {', '.join(wanted)}")
    for name in wanted:
        if name not in named:
            raise WrongForm(f"{who} returned no '{name}', only {', '.join(map(repr, named)) or 'an empty dict'}")
    return {name: named[name] for name in wanted}


def refuse_unused(plan: Plan, kernel: Kernel) -> None:
    """A name that nothing uses is most likely misspelt, and leaves some argument at its default."""
    oracle = functions.imported(plan.oracle)
    for name in plan.differentiated:
        if name not in kernel.names and (gradient := plan.outputs[gradient_of(name)]):
            raise SpecError(gradient.place, f"{name} has `grad`, but {plan.call.function} does not take it")
    defaulted = {*oracle.names, *kernel.callee.names} - {*plan.values, *plan.inputs, *plan.outputs}
    unused = plan.unclaimed.keys() - kernel.names - set(oracle.names)
    own = [*plan.functions, *plan.own_functions]
    for reference in (*own, *plan.other_functions, *(call.function for call in plan.other_calls)):
        if not unused:
            return
        try:
            is_own = reference in own
            unused -= set(functions.imported(reference).names if is_own else functions.names_of_another(reference))
        except Exception:  # it cannot be imported here, so it may use any name but a near miss of a known one
            unused = {name for name in unused if suggestion(name, defaulted)}
    for name in filter(unused.__contains__, plan.unclaimed):
        hint = suggestion(name, defaulted) or "; if that is meant, start its name with _"
        raise SpecError(plan.unclaimed[name], f"nothing uses '{name}'{hint}")
