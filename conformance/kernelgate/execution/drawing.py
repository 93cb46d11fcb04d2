"""Make a case's inputs, and other data of the same form."""

import contextlib
import functools
import hashlib
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.errors import OracleError, SpecError
from kernelgate.execution import functions, state
from kernelgate.execution.arena import Arena, Draw, Placed, leaves, map_leaves
from kernelgate.execution.fills import fill
from kernelgate.execution.outcomes import blaming
from kernelgate.execution.poison import HARMLESS, Poison, Zone
from kernelgate.execution.slots import Layout
from kernelgate.numerics.bits import dense_copy, name_of
from kernelgate.numerics.rounding import is_integer
from kernelgate.spec.plans import Function, TensorPlan


class _Invalid(Exception):
    """Other data would not suit what must stay as it is, unless these inputs keep their values too."""

    def __init__(self, keep: set[str]) -> None:
        self.keep = keep


def draw_case(arena: Arena, seed: int) -> Draw:
    """Draw the case's inputs, and give each a place in the empty arena."""
    draw = _Drawer(arena, f"{seed} case").run()
    for name, output in arena.plan.outputs.items():
        if name not in arena.plan.inputs and output is None:
            arena.template[name] = None
    return draw


def draw_other(arena: Arena, case: Draw, seed: int) -> Draw:
    """A second valid draw of the tensors. Shapes and other arguments stay the case's."""
    keep: set[str] = set()
    while True:
        try:
            return _Drawer(arena, f"{seed} other", case, keep).run()
        except _Invalid as invalid:
            keep |= invalid.keep


def is_plain_tensor(value: Any) -> bool:
    plain = type(value) in (Tensor, torch.nn.Parameter)
    return plain and value.layout == torch.strided and not (value.is_quantized or value.is_nested)


def mask(
    name: str, plan: TensorPlan, shape: tuple[int, ...], compute: Callable[[Function], Any], device: torch.device
) -> Tensor:
    """Which elements of a tensor `ignore` covers."""
    if isinstance(plan.ignore, Function):
        found = compute(plan.ignore)
        if not isinstance(found, Tensor) or found.dtype != torch.bool:
            raise OracleError(f"{plan.ignore} must return a bool tensor for the ignored region of {name}")
        with blaming(f"fitting the mask from {plan.ignore} to {name}", kernel=False):
            return found.to(device, copy=True).expand(shape)
    assert plan.ignore is not None
    found = torch.zeros(shape, dtype=torch.bool, device=device)
    try:
        found[plan.ignore] = True
    except IndexError as error:
        raise SpecError(plan.place, f"`ignore` does not fit {name}: {error}") from None
    return found


class _Drawer:
    def __init__(self, arena: Arena, key: str, case: Draw | None = None, keep: set[str] | None = None) -> None:
        self.arena, self.plan, self.key = arena, arena.plan, key
        self.case, self.keep = case, keep or set()
        self.draw = Draw()
        self.sources: dict[str, set[str]] = {}  # the inputs that each one was computed from

    def run(self) -> Draw:
        inputs = self.plan.inputs
        for name, tensor in sorted(inputs.items(), key=lambda item: bool(item[1] and item[1].source)):
            self.sources[name] = set()
            if tensor is None:
                self.arena.template[name] = None
            elif tensor.source:
                self._compute(name, tensor, tensor.source)
            else:
                self._fill(name, tensor)
            self.draw.inputs[name] = map_leaves(self._snapshot, name, self.arena.template[name])
        for name, tensor in inputs.items():
            if tensor and tensor.ignore is not None:
                if not isinstance(value := self.draw.inputs[name], Tensor):
                    raise SpecError(tensor.place, f"`ignore` needs a tensor, but {name} is a {type(value).__name__}")
                if self.arena.shares_addresses(name):
                    raise SpecError(tensor.place, f"elements of {name} share addresses, so none can be ignored alone")
                compute = functools.partial(self._call, name=f"{name} mask")
                self.draw.input_masks[name] = mask(name, tensor, tuple(value.shape), compute, self.arena.device)
        return self.draw

    def _seed(self, name: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.key} {self.plan.data_key} {name}".encode()).digest()[:7])

    def _store(self, key: str, values: Tensor) -> None:
        slot = self.arena.slots[key]
        if slot.layout.overlaps:  # elements that share an address share a value
            slot.write(values)
            values = dense_copy(slot.tensor)
        self.draw.slots[key] = values

    def _snapshot(self, _: str, leaf: Any) -> Any:
        if not isinstance(leaf, Placed):
            return leaf
        slot = self.arena.slots[leaf.slot]
        if leaf.view:
            return dense_copy(slot.view(leaf.view))
        return self.draw.slots[leaf.slot] if leaf.slot in self.draw.slots else torch.zeros_like(slot.tensor)

    def _fill(self, name: str, tensor: TensorPlan) -> None:
        empty = tensor.scratch and not tensor.fill
        if not self.case:
            contents = Zone("repeat", f"what the scratch tensor {name} held before the call", 3) if empty else None
            self.arena.template[name] = self.arena.add(name, Layout.of(tensor), contents)
        if self.case and name in self.keep and not empty:
            self._store(name, self.case.slots[name])
        elif not empty:
            self._store(name, fill(tensor, self._seed(name), self.arena.device))

    def _call(self, reference: Function, name: str) -> Any:
        """Call a function on the placed tensors, so that a view of one can be recognised."""
        callee = functions.imported(reference, kernel=name in self.plan.prepared)
        for later in callee.names:
            if later in self.plan.inputs and later not in self.draw.inputs:
                raise SpecError(reference.place, f"{reference.name} asks for '{later}', which is not an earlier input")
        self.arena.load(Draw(self.draw.slots), Poison(HARMLESS))
        seed, device = self._seed(name), self.arena.device
        torch.manual_seed(seed)  # for code that takes no generator, such as a module's constructor
        np.random.seed(seed % 2**32)
        random.seed(seed)
        scope: dict[str, Any] = {"device": device, "generator": torch.Generator(device).manual_seed(seed)}
        scope |= self.plan.values | {key: self.arena.argument(key) for key in self.draw.inputs}
        call = callee.bound(scope)
        for key in self.draw.inputs.keys() & callee.names:
            self.sources.setdefault(name, set()).update({key}, self.sources[key])
        versions = {key: slot.tensor._version for key, slot in self.arena.slots.items()}
        # With a generator, new tensors default to its device.
        default = device if "generator" in callee.names else contextlib.nullcontext()
        with blaming(reference, kernel=name in self.plan.prepared), state.applied(), default:
            value = call()
        if edited := [key for key in self.draw.slots if self.arena.slots[key].tensor._version != versions[key]]:
            self.draw.slots |= {key: dense_copy(self.arena.slots[key].tensor) for key in edited}
            self.draw.inputs = {
                key: map_leaves(self._snapshot, key, self.arena.template[key]) for key in self.draw.inputs
            }
        return value

    def _compute(self, name: str, tensor: TensorPlan, source: Function) -> None:
        if not self.case:
            value = self._call(source, name)
            _check_form(name, tensor, value)
            self.arena.template[name] = map_leaves(lambda key, leaf: self._place(key, leaf, tensor), name, value)
            return
        old = leaves(name, self.arena.template[name])
        own = [key for key, leaf in old.items() if isinstance(leaf, Placed) and leaf == Placed(key)]
        new: Mapping[str, Any] = self.case.slots
        if name in self.keep or (old and all(isinstance(leaf, float) for leaf in old.values())):  # nothing to draw
            if any(isinstance(leaf, Placed) and leaf.view for leaf in old.values()):
                self.arena.load(self.draw, Poison(HARMLESS))
        else:
            new = leaves(name, self._call(source, name))
            self._check_other(name, old, new)
        for key in own:
            self._store(key, dense_copy(new[key].detach().resolve_conj(), self.arena.device))

    def _place(self, key: str, leaf: Any, tensor: TensorPlan) -> Any:
        if not is_plain_tensor(leaf):
            return leaf
        leaf = leaf.detach().resolve_conj().resolve_neg()
        if slot := next((slot for slot in self.arena.slots.values() if slot.holds(leaf)), None):
            if tensor.offset or tensor.align or tensor.strides:
                raise SpecError(tensor.place, f"{key} is a view of {slot.name}, so it takes no layout of its own")
            view = Layout(leaf.dtype, tuple(leaf.shape), leaf.stride(), leaf.storage_offset(), slot.layout.align)
            return Placed(slot.name, None if view == slot.layout else view)
        if tensor.strides is not None and len(tensor.strides) != leaf.dim():
            raise SpecError(tensor.place, f"{len(tensor.strides)} strides for the {leaf.dim()} dimensions of {key}")
        placed = self.arena.add(key, Layout.of(tensor, leaf))
        self._store(key, dense_copy(leaf, self.arena.device))
        return placed

    def _check_other(self, name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        """A shape that follows from the data holds its sources still. So does a count, for integer sources."""
        if old.keys() != new.keys() or not all(self._fits(old[key], new[key]) for key in old):
            raise _Invalid({name} | self.sources[name])
        if not all(isinstance(old[key], Placed | float) or _same_plain_value(old[key], new[key]) for key in old):
            values = {key: leaves(key, self.draw.inputs[key]).values() for key in self.sources[name]}
            indices = {key for key in values if any(isinstance(v, Tensor) and is_integer(v.dtype) for v in values[key])}
            if keep := indices.union(*(self.sources[key] for key in indices)) - self.keep:
                raise _Invalid(keep)

    def _fits(self, old: Any, new: Any) -> bool:
        if not isinstance(old, Placed):
            return True
        layout = old.view or self.arena.slots[old.slot].layout
        same = is_plain_tensor(new) and (new.shape, new.dtype) == (layout.shape, layout.dtype)
        return same and (not old.view or new.storage_offset() == layout.offset)


def _same_plain_value(a: Any, b: Any) -> bool:
    return isinstance(a, int | str | tuple | torch.dtype | None) and type(a) is type(b) and repr(a) == repr(b)


def _check_form(name: str, tensor: TensorPlan, value: Any) -> None:
    """Where the spec states a computed input's shape or dtype, hold its function to that."""
    if tensor.shape is None and tensor.dtype is None:
        return
    found = (tuple(value.shape), name_of(value.dtype)) if isinstance(value, Tensor) else (type(value).__name__, "")
    if tensor.shape not in (None, found[0]) or tensor.dtype not in (None, found[1]):
        wanted = f"{tensor.shape or ''} {tensor.dtype or ''}".strip()
        raise SpecError(tensor.place, f"{tensor.source} gave {found[0]} {found[1]} for {name}, not {wanted}")
