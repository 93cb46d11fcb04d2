"""Make a case's inputs, and give each a place in memory."""

import contextlib
import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.engine.data import given
from kernelgate.engine.data.fills import fill, quick_fill
from kernelgate.engine.data.masks import mask
from kernelgate.engine.data.objects import contents, fill_new_buffer, private_copy
from kernelgate.engine.differences import differ
from kernelgate.engine.memory.arena import Arena, Draw, Placed
from kernelgate.engine.memory.poison import HARMLESS, NAN, Poison, Zone, word
from kernelgate.engine.memory.slots import Layout
from kernelgate.engine.overrides import switching, watching
from kernelgate.engine.usercode import functions, settings
from kernelgate.engine.usercode.blame import blaming_kernel, blaming_spec
from kernelgate.model.errors import SpecError
from kernelgate.spec.plans import Function, Plan, TensorPlan
from kernelgate.tensors import torch_private
from kernelgate.tensors.bits import bits, dense_copy, name_of
from kernelgate.tensors.seeds import seed_for
from kernelgate.tensors.trees import is_plain_tensor, leaves, map_leaves


def draw_case(arena: Arena, seed: int, is_probe: bool = False) -> Draw:
    """Draw the case's inputs, and give each a place in the empty arena. A probe needs only data of the same kind."""
    if arena.plan.given is not None:
        return given.place(arena, arena.plan.given)
    return CaseDrawer(arena, seed, quick_fill if is_probe else fill).run()


def is_made_alike(name: str, a: Plan, b: Plan) -> bool:
    """Whether two cases describe an input, and all that it is computed from, in the same way."""
    if name not in a.inputs:
        return a.values.get(name) == b.values.get(name)
    tensor = a.inputs[name]
    taken = functions.imported(tensor.source).names if tensor and tensor.source else ()
    return tensor == b.inputs[name] and all(is_made_alike(other, a, b) for other in taken)


class Drawer:
    """The steps that the case's data and other data share."""

    def __init__(self, arena: Arena, seed: int) -> None:
        self.arena, self.plan, self.seed = arena, arena.plan, seed
        self.draw = Draw()
        self.sources: dict[str, set[str]] = {}  # for each input, all those that its value follows from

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

    def _seed(self, name: str, which: str = "case") -> int:
        return seed_for(f"{self.seed} {which} {self.plan.data_key} {name}")

    def _store(self, key: str, values: Tensor) -> None:
        slot = self.arena.slots[key]
        if (tensor := self.plan.inputs.get(key)) and tensor.zeros is not None:
            values[tensor.zeros] = 0
        self.draw.slots[key] = slot.as_stored(values)

    def _record_input(self, name: str) -> None:
        """As the oracle will see it, in copies that no code under test can reach.

        A view is read from the arena, which must hold this draw.
        """

        def private(key: str, leaf: Any) -> Any:
            if not isinstance(leaf, Placed):
                return self._private_object(name, key, leaf)
            slot = self.arena.slots[leaf.slot]
            if leaf.view:
                return dense_copy(slot.view(leaf.view))
            return self.draw.slots[leaf.slot] if leaf.slot in self.draw.slots else torch.zeros_like(slot.tensor)

        self.draw.inputs[name] = map_leaves(private, name, self.arena.template_of(name, self.draw))

    def _private_object(self, name: str, key: str, value: Any) -> Any:
        """For what is no tensor. `key` is its place in the input `name`."""
        return private_copy(value) if name in self.seen_by_the_spec else value

    @functools.cached_property
    def seen_by_the_spec(self) -> set[str]:
        """The inputs that the oracle or a derived output may read."""
        readers = [self.plan.oracle, *(output.source for output in self.plan.derived.values() if output.source)]
        readers += [t.ignore for t in self.plan.outputs.values() if t and isinstance(t.ignore, Function)]
        return {name for reader in readers for name in functions.imported(reader).names}

    def _call(self, reference: Function, name: str, which: str = "case") -> Any:
        """Call a function on the placed tensors, so that a view of one can be recognised."""
        under_test = name in self.plan.prepared
        callee = functions.imported(reference, under_test)
        for later in callee.names:
            if later in self.plan.inputs and later not in self.draw.inputs:
                raise SpecError(reference.place, f"{reference.name} asks for '{later}', which is not an earlier input")
        loaded = Draw(self.draw.slots, edits=self.draw.edits if under_test else {})
        # Scratch is poisoned for the implementation's own functions, so that what they write in it shows.
        zones = [slot.contents for slot in self.arena.slots.values() if slot.contents and under_test]
        self.arena.load(loaded, Poison(HARMLESS, dict.fromkeys(zones, NAN)))
        seed, device = self._seed(name, which), self.arena.device
        _seed_torch(seed, device)  # for code that takes no generator, such as a module's constructor
        np.random.seed(seed % 2**32)
        random.seed(seed)
        taken = [key for key in self.draw.inputs if key in callee.names]
        scope: dict[str, Any] = {"device": device, "generator": torch.Generator(device).manual_seed(seed)}
        scope |= self.plan.values | {key: self.arena.argument(key, self.draw) for key in taken}
        stand_ins = {} if under_test else self._dense_stand_ins(scope, taken)
        call = callee.bound(scope)
        counts = {key: torch_private.edit_count(self.arena.slots[key].tensor) for key in self.draw.slots}
        # With a generator, new tensors default to its device.
        default = device if "generator" in callee.names else contextlib.nullcontext()
        blaming = (
            blaming_kernel(reference, case_bytes=self.plan.declared_bytes) if under_test else blaming_spec(reference)
        )
        overrides = (
            switching.running(reference, keeps_modes=True) if under_test else watching.refusing_held_patches(reference)
        )
        with (
            blaming,
            settings.Applied(),
            overrides,
            default,
            torch_private.allocation_hook(switching.plainly(fill_new_buffer)),
        ):
            value = call()
        if "generator" in callee.names:  # or a kernel that uses torch's own generator would draw this data again
            _seed_torch(self._seed(name, f"after {which}"), device)
        self.sources[name] = set(taken).union(*(self.sources.get(key, ()) for key in taken))
        if under_test:
            self._keep_edits_for_the_kernel(name, taken, loaded)
        else:
            for key, (stand_in, count) in stand_ins.items():
                if torch_private.edit_count(stand_in) != count:
                    self.arena.slots[key].write(stand_in)
                    counts[key] = -1
            edited = [key for key in counts if torch_private.edit_count(self.arena.slots[key].tensor) != counts[key]]
            self._keep_edits(name, taken, edited)
        return value

    def _dense_stand_ins(self, scope: dict[str, Any], taken: list[str]) -> dict[str, tuple[Tensor, int]]:
        """`NAME.layout` is for the kernel, so the spec's own functions get a dense copy. Gives each with its edits."""
        found = {}

        def dense(key: str, leaf: Any) -> Any:
            if key not in self.draw.slots:
                return leaf
            copy = dense_copy(leaf)
            found[key] = copy, torch_private.edit_count(copy)
            return copy

        for name in taken:
            if (tensor := self.plan.inputs[name]) and tensor.layout:
                scope[name] = map_leaves(dense, name, scope[name])
        return found

    def _keep_edits(self, name: str, taken: list[str], edited: list[str]) -> None:
        """What one of the spec's own functions does to slots or objects is part of the data."""
        self.draw.slots |= {key: dense_copy(self.arena.slots[key].tensor) for key in edited}
        for key in self.draw.inputs:
            if edited or (key in taken and self.arena.is_object(key)):
                self._record_input(key)

    def _keep_edits_for_the_kernel(self, name: str, taken: list[str], loaded: Draw) -> None:
        """By comparing bytes, since the code under test may write through a raw pointer."""
        templates = leaves("", [self.arena.template[key] for key in taken]).values()
        for key in {leaf.slot for leaf in templates if isinstance(leaf, Placed)}:
            now = self.arena.slots[key].tensor
            if key in self.arena.persistent:
                self.arena.persistent[key] = None
                is_edited = not ((tensor := self.plan.inputs[name]) and tensor.once)
            elif (values := loaded.values_of(key)) is not None:
                is_edited = differ(now, values)
            else:  # scratch
                is_edited = bool((bits(now) != word(NAN, now.dtype)).any())
            if is_edited:
                self.draw.edits.setdefault(name, {})[key] = dense_copy(now)


class CaseDrawer(Drawer):
    """Also decides where each tensor lies."""

    def __init__(self, arena: Arena, seed: int, fill: Callable[[TensorPlan, int, torch.device], Tensor]) -> None:
        super().__init__(arena, seed)
        self.fill = fill

    def run(self) -> Draw:
        draw = super().run()
        for name, output in self.plan.outputs.items():
            if name not in self.plan.inputs and output is None:
                self.arena.template[name] = None
        return draw

    def _fill(self, name: str, tensor: TensorPlan) -> None:
        if tensor.persistent:
            self.arena.template[name] = self.arena.add(name, Layout.of(tensor))
            self.arena.persistent[name] = None
            self.arena.slots[name].poison(Poison(NAN))
            if tensor.fill:
                self.arena.slots[name].write(self.fill(tensor, self._seed(name), self.arena.device))
        elif tensor.scratch and not tensor.fill:
            zone = Zone("repeat", f"what the scratch tensor {name} held before the call", 3)
            self.arena.template[name] = self.arena.add(name, Layout.of(tensor), zone)
        else:
            self.arena.template[name] = self.arena.add(name, Layout.of(tensor))
            self._store(name, self.fill(tensor, self._seed(name), self.arena.device))

    def _compute(self, name: str, tensor: TensorPlan, source: Function) -> None:
        value = self._call(source, name)
        _check_form(name, tensor, value)
        self.arena.template[name] = map_leaves(lambda key, leaf: self._place(key, leaf, tensor), name, value)
        if self.arena.is_object(name) and (self.sources[name] or self.arena.is_record(name)):
            self.draw.object_contents[name] = contents(self.arena.template[name])

    def _place(self, key: str, leaf: Any, tensor: TensorPlan) -> Any:
        if not is_plain_tensor(leaf):
            return leaf
        leaf = leaf.detach().resolve_conj().resolve_neg()
        slot = next((slot for slot in self.arena.slots.values() if slot.is_storage_of(leaf)), None)
        if slot and not tensor.layout:
            if tensor.offset or tensor.align or tensor.strides:
                raise SpecError(tensor.place, f"{key} is a view of {slot.name}, so it takes no layout of its own")
            view = Layout(leaf.dtype, tuple(leaf.shape), leaf.stride(), leaf.storage_offset(), slot.layout.align)
            return Placed(slot.name, None if view == slot.layout else view)
        if tensor.strides is not None and len(tensor.strides) != leaf.dim():
            raise SpecError(tensor.place, f"{len(tensor.strides)} strides for the {leaf.dim()} dimensions of {key}")
        placed = self.arena.add(key, Layout.of(tensor, leaf))
        self._store(key, dense_copy(leaf, self.arena.device))
        return placed


def _seed_torch(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` also stores a traceback for each type of device that is not in use, which is slow."""
    if device.type == "cuda":
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed_all(seed)
    else:
        torch.manual_seed(seed)


def _check_form(name: str, tensor: TensorPlan, value: Any) -> None:
    """Where the spec states a computed input's shape or dtype, hold its function to that."""
    if tensor.shape is None and tensor.dtype is None:
        return
    found = (tuple(value.shape), name_of(value.dtype)) if isinstance(value, Tensor) else (type(value).__name__, "")
    if tensor.shape not in (None, found[0]) or tensor.dtype not in (None, found[1]):
        wanted = f"{tensor.shape or ''} {tensor.dtype or ''}".strip()
        raise SpecError(tensor.place, f"{tensor.source} gave {found[0]} {found[1]} for {name}, not {wanted}")
