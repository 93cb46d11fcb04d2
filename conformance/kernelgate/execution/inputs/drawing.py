"""Make a case's inputs, and other data of the same form."""

import contextlib
import functools
import hashlib
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate import torch_private
from kernelgate.errors import SpecError
from kernelgate.execution.calling import functions, settings
from kernelgate.execution.calling.blame import blaming_kernel, blaming_spec
from kernelgate.execution.differences import same_bits
from kernelgate.execution.inputs.fills import fill
from kernelgate.execution.inputs.masks import mask
from kernelgate.execution.memory.arena import Arena, Draw, Placed, is_plain_tensor, leaves, map_leaves
from kernelgate.execution.memory.poison import HARMLESS, Poison, Zone
from kernelgate.execution.memory.slots import Layout
from kernelgate.numerics.bits import dense_copy, name_of
from kernelgate.spec.plans import Function, TensorPlan


def draw_case(arena: Arena, seed: int) -> Draw:
    """Draw the case's inputs, and give each a place in the empty arena."""
    draw = _CaseDrawer(arena, f"{seed} case").run()
    for name, output in arena.plan.outputs.items():
        if name not in arena.plan.inputs and output is None:
            arena.template[name] = None
    return draw


def draw_others(arena: Arena, case: Draw, seed: int) -> list[Draw]:
    """One or two more valid sets of inputs, in the case's shapes.

    In the first, every scalar and object that follows from the data is computed again. If any of them changed, the
    second keeps the case's, and reuses the inputs that they came from. A graph can replay only such data, and only
    such data can expose a cache inside an object. It is left out if nothing in it differs from the case.
    """
    others = [_draw_other(arena, case, seed, same_arguments=False)]
    if others[0].own_arguments:
        second = _draw_other(arena, case, seed, same_arguments=True)
        if not same_bits(second.slots, case.slots, {}):
            others.append(second)
    return others


def _draw_other(arena: Arena, case: Draw, seed: int, same_arguments: bool) -> Draw:
    reused: set[str] = set()
    while True:
        try:
            return _OtherDrawer(arena, f"{seed} other", case, reused, same_arguments).run()
        except _MustReuse as conflict:
            reused |= conflict.inputs


class _MustReuse(Exception):
    """Other data is valid only if these inputs keep the case's values."""

    def __init__(self, inputs: set[str]) -> None:
        self.inputs = inputs


class _Drawer:
    """The steps that the case's data and other data share."""

    def __init__(self, arena: Arena, key: str) -> None:
        self.arena, self.plan, self.key = arena, arena.plan, key
        self.draw = Draw()

    def run(self) -> Draw:
        inputs = self.plan.inputs
        for name, tensor in sorted(inputs.items(), key=lambda item: bool(item[1] and item[1].source)):
            if tensor is None:
                self.arena.template[name] = None
            elif tensor.source:
                self._compute(name, tensor, tensor.source)
            else:
                self._fill(name, tensor)
            self._record_input(name)
        for name, tensor in inputs.items():
            if tensor and tensor.ignore is not None:
                if not isinstance(value := self.draw.inputs[name], Tensor):
                    raise SpecError(tensor.place, f"`ignore` needs a tensor, but {name} is a {type(value).__name__}")
                if self.arena.shares_addresses(name):
                    raise SpecError(tensor.place, f"elements of {name} share addresses, so none can be ignored alone")
                compute = functools.partial(self._call, name=f"{name} mask")
                self.draw.input_masks[name] = mask(name, tensor, tuple(value.shape), compute, self.arena.device)
        return self.draw

    def _fill(self, name: str, tensor: TensorPlan) -> None:
        raise NotImplementedError

    def _compute(self, name: str, tensor: TensorPlan, source: Function) -> None:
        raise NotImplementedError

    def _seed(self, name: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.key} {self.plan.data_key} {name}".encode()).digest()[:7])

    def _store(self, key: str, values: Tensor) -> None:
        slot = self.arena.slots[key]
        if slot.layout.overlaps:  # elements that share an address share a value
            slot.write(values)
            values = dense_copy(slot.tensor)
        self.draw.slots[key] = values

    def _record_input(self, name: str) -> None:
        """As the oracle will see it. A view is read from the arena, which must hold this draw."""

        def dense(_: str, leaf: Any) -> Any:
            if not isinstance(leaf, Placed):
                return leaf
            slot = self.arena.slots[leaf.slot]
            if leaf.view:
                return dense_copy(slot.view(leaf.view))
            return self.draw.slots[leaf.slot] if leaf.slot in self.draw.slots else torch.zeros_like(slot.tensor)

        self.draw.inputs[name] = map_leaves(dense, name, self.arena.template_of(name, self.draw))

    def _call(self, reference: Function, name: str) -> Any:
        """Call a function on the placed tensors, so that a view of one can be recognised."""
        under_test = name in self.plan.prepared
        callee = functions.imported(reference, under_test)
        for later in callee.names:
            if later in self.plan.inputs and later not in self.draw.inputs:
                raise SpecError(reference.place, f"{reference.name} asks for '{later}', which is not an earlier input")
        self.arena.load(Draw(self.draw.slots), Poison(HARMLESS))
        seed, device = self._seed(name), self.arena.device
        torch.manual_seed(seed)  # for code that takes no generator, such as a module's constructor
        np.random.seed(seed % 2**32)
        random.seed(seed)
        taken = [key for key in self.draw.inputs if key in callee.names]
        scope: dict[str, Any] = {"device": device, "generator": torch.Generator(device).manual_seed(seed)}
        scope |= self.plan.values | {key: self.arena.argument(key, self.draw) for key in taken}
        call = callee.bound(scope)
        counts = {key: torch_private.edit_count(self.arena.slots[key].tensor) for key in self.draw.slots}
        # With a generator, new tensors default to its device.
        default = device if "generator" in callee.names else contextlib.nullcontext()
        with blaming_kernel(reference) if under_test else blaming_spec(reference), settings.applied(), default:
            value = call()
        edited = [key for key in counts if torch_private.edit_count(self.arena.slots[key].tensor) != counts[key]]
        self._after_call(name, taken, edited)
        return value

    def _after_call(self, name: str, taken: list[str], edited: list[str]) -> None:
        """The function of `name` took these inputs, and edited these slots. An edit stays."""
        if edited:
            self.draw.slots |= {key: dense_copy(self.arena.slots[key].tensor) for key in edited}
            for key in self.draw.inputs:
                self._record_input(key)


class _CaseDrawer(_Drawer):
    """Also decides where each tensor lies."""

    def _fill(self, name: str, tensor: TensorPlan) -> None:
        if tensor.scratch and not tensor.fill:
            contents = Zone("repeat", f"what the scratch tensor {name} held before the call", 3)
            self.arena.template[name] = self.arena.add(name, Layout.of(tensor), contents)
        else:
            self.arena.template[name] = self.arena.add(name, Layout.of(tensor))
            self._store(name, fill(tensor, self._seed(name), self.arena.device))

    def _compute(self, name: str, tensor: TensorPlan, source: Function) -> None:
        value = self._call(source, name)
        _check_form(name, tensor, value)
        self.arena.template[name] = map_leaves(lambda key, leaf: self._place(key, leaf, tensor), name, value)

    def _place(self, key: str, leaf: Any, tensor: TensorPlan) -> Any:
        if not is_plain_tensor(leaf):
            return leaf
        leaf = leaf.detach().resolve_conj().resolve_neg()
        if slot := next((slot for slot in self.arena.slots.values() if slot.is_storage_of(leaf)), None):
            if tensor.offset or tensor.align or tensor.strides:
                raise SpecError(tensor.place, f"{key} is a view of {slot.name}, so it takes no layout of its own")
            view = Layout(leaf.dtype, tuple(leaf.shape), leaf.stride(), leaf.storage_offset(), slot.layout.align)
            return Placed(slot.name, None if view == slot.layout else view)
        if tensor.strides is not None and len(tensor.strides) != leaf.dim():
            raise SpecError(tensor.place, f"{len(tensor.strides)} strides for the {leaf.dim()} dimensions of {key}")
        placed = self.arena.add(key, Layout.of(tensor, leaf))
        self._store(key, dense_copy(leaf, self.arena.device))
        return placed


class _OtherDrawer(_Drawer):
    """Fills the case's places again. Raises _MustReuse if a new value does not suit them."""

    def __init__(self, arena: Arena, key: str, case: Draw, reused: set[str], same_arguments: bool) -> None:
        super().__init__(arena, key)
        self.case, self.reused, self.same_arguments = case, reused, same_arguments
        self.draw.untouched = case.untouched
        self.sources: dict[str, set[str]] = {}  # for each input, all those that its value follows from

    def _fill(self, name: str, tensor: TensorPlan) -> None:
        if name not in self.case.slots:  # scratch, which starts with no values
            return
        is_reused = name in self.reused
        self._store(name, self.case.slots[name] if is_reused else fill(tensor, self._seed(name), self.arena.device))

    def _compute(self, name: str, tensor: TensorPlan, source: Function) -> None:
        template = self.arena.template[name]
        old = leaves(name, template)
        own_slots = [key for key, leaf in old.items() if isinstance(leaf, Placed) and leaf == Placed(key)]
        takes_inputs = not self.plan.inputs.keys().isdisjoint(functions.imported(source).names)
        if name in self.reused or not (own_slots or takes_inputs):
            self.draw.slots |= {key: self.case.slots[key] for key in own_slots}
            if any(isinstance(leaf, Placed) and leaf.view for leaf in old.values()):
                self.arena.load(Draw(self.draw.slots), Poison(HARMLESS))
            return
        new = leaves(name, self._call(source, name))
        if old.keys() != new.keys() or not all(self._fits(old[key], new[key]) for key in old):
            raise self._must_reuse(name)
        if not all(isinstance(old[key], Placed) or _same_plain_value(old[key], new[key]) for key in old):
            if self.same_arguments:
                raise self._must_reuse(name)
            self.draw.own_arguments[name] = _with_new_values(name, template, new)
        for key in own_slots:
            self._store(key, dense_copy(new[key].detach().resolve_conj(), self.arena.device))

    def _after_call(self, name: str, taken: list[str], edited: list[str]) -> None:
        self.sources[name] = set(taken).union(*(self.sources.get(key, ()) for key in taken))
        for slot in edited:
            owner = slot.partition("[")[0]
            if owner in self.reused and name in self.plan.inputs:  # the case's values have had this edit already
                raise self._must_reuse(name)
            self.sources[owner] = self.sources.get(owner, set()) | self.sources[name] | {name}
        super()._after_call(name, taken, edited)

    def _must_reuse(self, name: str) -> _MustReuse:
        return _MustReuse({name} | self.sources[name])

    def _fits(self, old: Any, new: Any) -> bool:
        if not isinstance(old, Placed):
            return not is_plain_tensor(new)
        layout = old.view or self.arena.slots[old.slot].layout
        same = is_plain_tensor(new) and (new.shape, new.dtype) == (layout.shape, layout.dtype)
        return same and (not old.view or new.storage_offset() == layout.offset)


def _with_new_values(name: str, template: Any, new: Mapping[str, Any]) -> Any:
    return map_leaves(lambda key, leaf: leaf if isinstance(leaf, Placed) else new[key], name, template)


def _same_plain_value(a: Any, b: Any) -> bool:
    """Objects cannot be compared in general, so two are the same only if they are one."""
    is_plain = isinstance(a, int | float | str | tuple | torch.dtype | np.generic | None)
    return a is b or (is_plain and type(a) is type(b) and repr(a) == repr(b))


def _check_form(name: str, tensor: TensorPlan, value: Any) -> None:
    """Where the spec states a computed input's shape or dtype, hold its function to that."""
    if tensor.shape is None and tensor.dtype is None:
        return
    found = (tuple(value.shape), name_of(value.dtype)) if isinstance(value, Tensor) else (type(value).__name__, "")
    if tensor.shape not in (None, found[0]) or tensor.dtype not in (None, found[1]):
        wanted = f"{tensor.shape or ''} {tensor.dtype or ''}".strip()
        raise SpecError(tensor.place, f"{tensor.source} gave {found[0]} {found[1]} for {name}, not {wanted}")
