"""Join a kernel to a case: its arguments, the way that it delivers each output, and names that nothing uses."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from kernelgate.errors import SpecError, counted, suggestion
from kernelgate.execution.calling import functions, importing
from kernelgate.execution.memory.arena import Arena, Draw
from kernelgate.execution.memory.poison import Zone
from kernelgate.execution.memory.slots import Layout
from kernelgate.execution.outcomes import WrongForm
from kernelgate.spec.plans import Call, Function, Plan


class Kernel:
    def __init__(self, plan: Plan) -> None:
        self.plan, call = plan, plan.call
        self.callee, self.settings = importing.import_kernel(call.function)
        if self.callee.parameters is None and call.args is None and not call.kwargs:
            raise SpecError(call.function.place, f"the signature of {call.function} names nothing; give `args`")
        self.names = _names_used(call, self.callee, [*plan.values, *plan.inputs, *plan.outputs])
        present = [name for name, output in plan.outputs.items() if output]
        self.returned = [name for name in present if name not in self.names and name not in plan.inputs]
        self.written = [name for name in present if name not in self.returned]

    def add_buffers(self, arena: Arena) -> None:
        for name in self.written:
            output = self.plan.outputs[name]
            assert output
            if name not in self.plan.inputs:
                if (layout := Layout.of(output)).overlaps:
                    raise SpecError(output.place, f"the strides of the output {name} make elements overlap")
                arena.template[name] = arena.add(name, layout, Zone("unwritten", f"what {name} held before the call"))

    def bound(self, arena: Arena, data: Draw) -> Callable[[], Any]:
        scope = self.plan.values | {name: arena.argument(name, data) for name in arena.template if name in self.names}
        args = [expression(scope) for expression in self.plan.call.args or ()]
        kwargs = {name: expression(scope) for name, expression in self.plan.call.kwargs.items()}
        return self.callee.bound(scope, args, kwargs)

    def outputs(self, arena: Arena, result: Any) -> dict[str, Tensor]:
        """Where each output is, after a call that gave `result`."""
        outputs = by_name(result, self.returned, self.plan, "the kernel") if self.returned else {}
        for name, value in outputs.items():
            if not isinstance(value, Tensor) or value.layout != torch.strided:
                raise WrongForm(f"{name}: the kernel returned {type(value).__name__}, not a dense tensor")
            if value.device != arena.device:
                raise WrongForm(f"{name}: the kernel returned a tensor on {value.device}, not on {arena.device}")
            outputs[name] = value.detach().resolve_conj().resolve_neg()
        return outputs | {name: arena.argument(name) for name in self.written}


def by_name(result: Any, wanted: list[str], plan: Plan, who: str) -> dict[str, Any]:
    """Name what a function returned: a dict, or the outputs in order, with or without those not wanted."""
    if not isinstance(result, Mapping):
        values = list(result) if isinstance(result, tuple | list) else [] if result is None else [result]
        present = [name for name, output in plan.outputs.items() if output]
        unwritten = [name for name in plan.positions if name in wanted or name not in present]
        for order in (wanted, present, list(plan.outputs), unwritten, plan.positions):
            if len(order) == len(values):
                result = dict(zip(order, values, strict=True))
                break
        else:
            found = "None" if result is None else counted(len(values), "value")
            raise WrongForm(f"{who} returned {found}; expected {', '.join(wanted)}")
    for name in wanted:
        if name not in result:
            raise WrongForm(f"{who} returned no '{name}', only {', '.join(map(repr, result)) or 'an empty dict'}")
    return {name: result[name] for name in wanted}


def _names_used(call: Call, callee: functions.Callee, available: Collection[str]) -> set[str]:
    chosen = callee.select(available, len(call.args or ()), call.kwargs)
    expressions = [*(call.args or ()), *call.kwargs.values()]
    filled = {parameter.name for parameter in chosen} - call.kwargs.keys()
    return filled.union(*(expression.names for expression in expressions))


def refuse_unused(plan: Plan, kernel: Kernel) -> None:
    """A name that nothing uses is most likely misspelt, and leaves some argument at its default."""
    oracle = functions.imported(plan.oracle)
    defaulted = {*oracle.names, *kernel.callee.names} - {*plan.values, *plan.inputs, *plan.outputs}
    unused = plan.unclaimed.keys() - kernel.names - set(oracle.names)
    others: Iterable[Function] = (*plan.functions, *plan.other_functions, *(c.function for c in plan.other_calls))
    for reference in others:
        if not unused:
            return
        try:
            unused -= set(functions.imported(reference).names)
        except Exception:  # it cannot be imported here, so it may use any name but a near miss of a known one
            unused = {name for name in unused if suggestion(name, defaulted)}
    for name in filter(unused.__contains__, plan.unclaimed):
        hint = suggestion(name, defaulted) or "; if that is meant, start its name with _"
        raise SpecError(plan.unclaimed[name], f"nothing uses '{name}'{hint}")
