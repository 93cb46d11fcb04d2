"""Make other data: more valid sets of inputs, in the case's shapes and places."""

import enum
import inspect
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from kernelgate.engine.data.drawing import Drawer
from kernelgate.engine.data.fills import fill, is_random, quick_fill
from kernelgate.engine.data.objects import contents
from kernelgate.engine.differences import same_bits
from kernelgate.engine.memory.arena import Arena, Draw, Placed
from kernelgate.engine.memory.poison import HARMLESS, Poison
from kernelgate.engine.usercode import functions
from kernelgate.spec.plans import Function, Plan, TensorPlan
from kernelgate.tensors.bits import bits, dense_copy
from kernelgate.tensors.trees import is_plain_tensor, leaves, map_leaves

_MANY = 2**14  # elements


def draw_others(arena: Arena, case: Draw, seed: int) -> list[Draw]:
    """One or two draws.

    In the first, every scalar and object that follows from the data is computed again. If any of them changed, a
    second keeps the case's. A graph can replay only such data, and only such data can expose a cache that is keyed by a
    scalar or held in an object. It is left out if nothing in it differs from the case.
    """
    first = _draw(arena, case, seed, _Terms())
    if not first.own_arguments:
        return [first]
    try:  # a count or a maximum stays the same if the case's values only change places
        second = _OtherDrawer(arena, seed, case, _Terms(same_arguments=True, rotated=True)).run()
    except _MustReuse:
        second = _draw(arena, case, seed, _Terms(same_arguments=True))
    return [first] if same_bits(second.slots, case.slots, {}) else [first, second]


def draw_other_lengths(arena: Arena, case: Draw, seed: int) -> list[Draw]:
    """A draw with the case's shapes and other lengths, if there can be one."""
    if not (plan := arena.plan.neighbours.other_lengths):
        return []
    changed = set(arena.plan.changes_in(plan))
    terms = _Terms(plan=plan)
    draw = _draw(arena, case, seed, terms)
    for name in terms.reused:  # none of these may follow from the lengths
        tensor = plan.inputs[name]
        names = functions.imported(tensor.source).names if tensor and tensor.source else ()
        if tensor != arena.plan.inputs[name] or not changed.isdisjoint(names):
            return []
    return [draw]


@dataclass
class _Terms:
    plan: Plan | None = None  # in place of the case's
    same_arguments: bool = False  # scalars and objects must be the case's
    rotated: bool = False  # take the case's random values, moved along, in place of new ones
    reused: set[str] = field(default_factory=set)  # inputs that keep the case's values
    stateful: set[str] = field(default_factory=set)  # inputs whose function edits an object that the case uses


class _MustReuse(Exception):
    """Other data is valid only if these inputs keep the case's values."""

    def __init__(self, inputs: set[str]) -> None:
        self.inputs = inputs


def _draw(arena: Arena, case: Draw, seed: int, terms: _Terms) -> Draw:
    while True:
        try:
            return _OtherDrawer(arena, seed, case, terms).run()
        except _MustReuse as conflict:
            terms.reused |= conflict.inputs


class _OtherDrawer(Drawer):
    """Fills the case's places again. Raises _MustReuse if a new value does not suit them."""

    def __init__(self, arena: Arena, seed: int, case: Draw, terms: _Terms) -> None:
        super().__init__(arena, seed)
        self.case, self.terms = case, terms
        self.plan, self.draw.plan = terms.plan or self.plan, terms.plan
        self.draw.untouched = case.untouched

    def _fill(self, name: str, tensor: TensorPlan) -> None:
        if name not in self.case.slots:  # scratch, which starts with no values
            return
        if name in self.terms.reused:
            values = self.case.slots[name]
        elif self.terms.rotated and is_random(tensor):
            values = _rotated(fill(tensor, self._seed(name), self.arena.device))
        else:
            draw = quick_fill if math.prod(tensor.shape or ()) > _MANY else fill
            values = draw(tensor, self._seed(name, "other"), self.arena.device)
        self._store(name, values)

    def _compute(self, name: str, tensor: TensorPlan, source: Function) -> None:
        template = self.arena.template[name]
        old = leaves(name, template)
        own_slots = [key for key, leaf in old.items() if isinstance(leaf, Placed) and leaf == Placed(key)]
        taken = [key for key in functions.imported(source).names if key in self.draw.inputs]
        is_data = bool(own_slots) or self.arena.is_record(name)
        if name in self.terms.reused or not (is_data or taken or self.terms.plan):
            self._reuse(name, source, own_slots)
            return
        if tensor.once:
            self.sources[name] = set(taken).union(*(self.sources.get(key, ()) for key in taken))
            raise self._must_reuse(name)

        objects = [self.arena.template[key] for key in taken if self._is_the_cases_object(key)]
        before = contents(objects)
        # With the case's seed, an object that needs only the shapes of its inputs comes out the same.
        new = leaves(name, self._call(source, name, "case" if self.arena.is_object(name) and not is_data else "other"))
        gave_the_cases_object = any(leaf is new.get(key) and _can_be_edited(leaf) for key, leaf in old.items())
        if gave_the_cases_object or before is None or contents(objects) != before:
            self.terms.stateful.add(name)
            raise self._must_reuse(name)
        if old.keys() != new.keys() or not all(self._fits(old[key], new[key]) for key in old):
            raise self._must_reuse(name)

        argument = map_leaves(lambda key, leaf: leaf if isinstance(leaf, Placed) else new[key], name, template)
        if not self._is_as_the_cases(name, argument):
            if self.terms.same_arguments:
                raise self._must_reuse(name)
            self.draw.own_arguments[name] = argument
        for key in own_slots:
            self._store(key, dense_copy(new[key].detach().resolve_conj(), self.arena.device))

    def _reuse(self, name: str, source: Function, own_slots: list[str]) -> None:
        if name in self.terms.stateful:  # as a `plan` step is. On the case's inputs it restores the object
            slots = dict(self.draw.slots)
            with suppress(_MustReuse):  # raised if it edits a tensor too, which has had that edit already
                self._call(source, name)
            self.draw.slots, self.draw.has_rebound_objects = slots, True
        self.draw.slots |= {key: self.case.slots[key] for key in own_slots}
        if name in self.case.edits:
            self.draw.edits[name] = self.case.edits[name]
        if any(isinstance(leaf, Placed) and leaf.view for leaf in leaves(name, self.arena.template[name]).values()):
            self.arena.load(Draw(self.draw.slots), Poison(HARMLESS))  # where the view is read from

    def _is_the_cases_object(self, name: str) -> bool:
        return self.arena.is_object(name) and name not in self.draw.own_arguments

    def _is_as_the_cases(self, name: str, argument: Any) -> bool:
        if not self.arena.is_object(name):
            return repr(argument) == repr(self.arena.template[name])
        first_contents = self.case.object_contents.get(name)
        return first_contents is not None and contents(argument) == first_contents

    def _keep_edits(self, name: str, taken: list[str], edited: list[str]) -> None:
        for slot in edited:
            owner = self.arena.input_of(slot)
            if owner in self.terms.reused and name in self.plan.inputs:  # the case's values have had this edit already
                raise self._must_reuse(name)
            self.sources[owner] = self.sources.get(owner, set()) | self.sources[name] | {name}
        super()._keep_edits(name, taken, edited)

    def _private_object(self, name: str, key: str, value: Any) -> Any:
        if name in self.draw.own_arguments:
            return super()._private_object(name, key, value)
        return leaves(name, self.case.inputs[name])[key]  # the kernel has had the case's own, and may have edited it

    def _must_reuse(self, name: str) -> _MustReuse:
        return _MustReuse({name} | self.sources[name])

    def _fits(self, old: Any, new: Any) -> bool:
        if not isinstance(old, Placed):
            return not is_plain_tensor(new)
        layout = old.view or self.arena.slots[old.slot].layout
        same = is_plain_tensor(new) and (new.shape, new.dtype) == (layout.shape, layout.dtype)
        return same and (not old.view or new.storage_offset() == layout.offset)


def _rotated(values: torch.Tensor) -> torch.Tensor:
    words = bits(values).reshape(values.numel(), 2 if values.itemsize > 8 else 1)
    return words.roll(len(words) // 3 + 1, 0).view(-1).view(values.dtype).view(values.shape) if len(words) else values


def _can_be_edited(value: Any) -> bool:
    constant = int | float | complex | str | bytes | torch.dtype | torch.device | np.generic | enum.Enum | None
    return not (isinstance(value, constant | type) or inspect.isroutine(value))
