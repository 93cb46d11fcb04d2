"""The tensors of one call as variables, with their strides, offsets, shared storage and guards."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.engine.memory.slots import TORCHS_ALIGN, Layout, Slot
from kernelgate.reproducers import literals
from kernelgate.reproducers.memory import GUARD, Guard, Memory, fenced, poison_value
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.script import Script, call_of, joined
from kernelgate.spec.variations import dense_strides
from kernelgate.tensors.bits import bits_differ, dense_copy

Place = tuple[object, ...]
_HUGE = 2**28  # elements of a storage, beyond which its gaps are left as they are


def place_of(tensor: Tensor) -> Place:
    """The engine makes a new object of a tensor for each call. This is what they have in common."""
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


class Within(NamedTuple):
    """Where a tensor lies in a vector of the script's."""

    vector: str
    view: str  # the call that finds it there
    dtype: torch.dtype  # the vector's
    filling: Any  # of the rest


@dataclass
class Variable:
    name: str  # in the case
    text: str  # in the script
    live: Tensor  # for its layout. Its memory may hold another call's data by now
    values: Tensor  # dense, with what is broadcast only once
    is_new: bool = True  # or else an earlier call's
    place: Within | None = None
    needs_gradient: bool = False

    def has_the_values_of(self, other: "Variable") -> bool:
        return self.values.shape == other.values.shape and not bits_differ(self.values, other.values).any()


class Tensors:
    def __init__(self, script: Script, memory: Memory, prefix: str) -> None:
        self.script, self.memory, self.prefix = script, memory, prefix
        self.names: dict[Place, str] = {}  # of the case's own tensors
        self.slots: Mapping[str, Slot] = {}
        self.lasting: Collection[str] = ()  # the names of those that every call shares
        self.reused: Mapping[str, Variable] = {}  # by name
        self.random: Collection[str] = ()  # the names of those that may have any normal values
        self.variables: dict[Place, Variable] = {}

    def variable(self, tensor: Tensor, name: str) -> Variable:
        """`name` is for one that is not the case's own."""
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
            raise NoScript(f"{name.lstrip('.')} is no dense tensor, so it cannot be written as code")
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise NoScript(f"{name.lstrip('.')} is a {type(tensor).__name__}, which cannot be written as code")
        if (place := place_of(tensor)) not in self.variables:
            name, live = self.names.get(place, name), tensor.detach().as_subclass(Tensor).resolve_conj().resolve_neg()
            values = dense_copy(_once(live))
            if old := self.reused.get(name):
                self.variables[place] = Variable(name, old.text, live, values, False, old.place)
            else:
                text = self.script.variable(self.prefix * (name not in self.lasting) + name.removeprefix("self."))
                self.variables[place] = Variable(name, text, live, values)
        return self.variables[place]

    @property
    def by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables.values()}

    def definitions(self) -> str:
        """Once every tensor has its variable."""
        new = [variable for variable in self.variables.values() if variable.is_new]
        groups: dict[object, list[Variable]] = {}
        for each in new:
            groups.setdefault(each.live.untyped_storage() if each.live.numel() else each.text, []).append(each)
        return joined(
            *(
                self._in_memory(views, shade) if len(views) > 1 else self._alone(views[0], shade)
                for shade, views in enumerate(groups.values())
            )
        )

    def values(self, variable: Variable) -> str:
        live = variable.values
        if variable.name in self.random and live.numel() > 4:
            if (seeding := "torch.manual_seed(0)") not in self.script.settings:
                self.script.settings.append(seeding)
            return call_of("torch.randn", [str(list(live.shape)), *literals.options(live.dtype, live.device)])
        return literals.literal(self.script, self.prefix + variable.name, live, live.device)

    def writable(self, variable: Variable) -> str:
        """An expression for a view that takes those values."""
        live = variable.live
        index = ", ".join(":1" if not stride else ":" for stride in live.stride()).rstrip(":, ")
        return variable.text + ".detach()" * variable.needs_gradient + f"[{index}]" * (_once(live).shape != live.shape)

    def _alone(self, variable: Variable, shade: int) -> str:
        live, once = variable.live, _once(variable.live)
        is_dense = once.stride() == dense_strides(tuple(once.shape)) or (once.is_contiguous() and 0 in live.stride())
        if self._guard_of(live) or _offset(live) or not is_dense:
            return self._in_memory([variable], shade)
        return f"{variable.text} = {self.values(variable)}{_expansion(live)}"

    def _in_memory(self, views: list[Variable], shade: int) -> str:
        """Views of one storage, in a vector of the widest dtype among them."""
        first = views[0].live
        dtype = literals.carrier(max((view.live.dtype for view in views), key=lambda each: each.itemsize))
        slot = self._guard_of(first)
        skipped = min((view.live.storage_offset() - _offset(view.live)) * view.live.itemsize for view in views)
        before = GUARD * dtype.itemsize if slot and self.memory.guard is Guard.AROUND else 0
        layouts = [Layout.as_it_is(view.live) for view in views]
        size = int(max((each.offset + each.span) * each.dtype.itemsize for each in layouts) - skipped + before)
        length, memory = -(-size // dtype.itemsize), self.script.variable(f"{views[0].text}_memory")
        value = poison_value(self.memory.poison, dtype, shade) if slot else 0
        if slot and self.memory.guard is Guard.FENCE:
            whole = -(-max(size, 1) // (align := max(slot.layout.align, dtype.itemsize))) * align
            vector = f"{fenced(self.script, whole, first.device)}.view({dtype})"
        elif length > _HUGE and length > 2 * sum(view.live.numel() for view in views):
            vector = call_of("torch.empty", [str(length), *literals.options(dtype, first.device)])
        else:
            vector = literals.filled([length + GUARD * bool(slot)], value, dtype, first.device)
        lines = [f"{memory} = {vector}"]
        for view in views:
            live, once = view.live, _once(view.live)
            offset = live.storage_offset() + (before - skipped) // live.itemsize
            cast = f".view({live.dtype})" * (live.dtype != dtype)
            strided = f".as_strided({[*once.shape]}, {[*once.stride()]}, {offset})"
            if live.itemsize == dtype.itemsize:
                view.place = Within(memory, strided, dtype, value)
            lines.append(f"{view.text} = {memory}{strided + cast if view.place else cast + strided}")
            lines.append(call_of(f"{view.text}.copy_", [self.values(view)]) * bool(live.numel()))
            lines.append(f"{view.text} = {view.text}{_expansion(live)}" * bool(_expansion(live)))
        return joined(*lines)

    def _guard_of(self, tensor: Tensor) -> Slot | None:
        """Its slot, if that is guarded."""
        slots = (slot for name, slot in self.slots.items() if name in self.memory.guarded)
        return next((slot for slot in slots if slot.is_storage_of(tensor)), None)


def _once(tensor: Tensor) -> Tensor:
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())] if tensor.numel() else tensor


def _expansion(tensor: Tensor) -> str:
    return f".expand({list(tensor.shape)})" * (_once(tensor).shape != tensor.shape)


def _offset(tensor: Tensor) -> int:
    """Its own if that is small, and else one that gives the same alignment."""
    offset, unit = int(tensor.storage_offset()), TORCHS_ALIGN // tensor.itemsize
    return offset if offset < GUARD else offset % unit + unit
