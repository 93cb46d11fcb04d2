"""All the tensors of a call, placed in memory. Any draw of the case's data can be loaded into them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernelgate.engine.memory import regions
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import HARMLESS, NAN, NO_POISON, Poison, Zone, word
from kernelgate.engine.memory.regions import Region
from kernelgate.engine.memory.slots import Layout, Slot
from kernelgate.spec.plans import Plan
from kernelgate.spec.variations import dense_strides
from kernelgate.tensors import views
from kernelgate.tensors.bits import bits, dense_copy
from kernelgate.tensors.rounding import from_numbers
from kernelgate.tensors.trees import leaves, map_leaves, root_of, tensors_in

_OTHER_WIDTH = " in its other width"  # ends the name of a slot
_WIDTHS = {torch.int32: torch.int64, torch.int64: torch.int32}


@dataclass(frozen=True)
class Placed:
    """Stands for a tensor: a slot's own, or a view of it."""

    slot: str
    view: Layout | None = None


@dataclass(eq=False)
class Draw:
    """One set of a case's data. Every tensor here is dense, and no kernel ever sees it."""

    slots: dict[str, Tensor] = field(default_factory=dict)  # the values of each slot
    inputs: dict[str, Any] = field(default_factory=dict)  # what the oracle is given
    input_masks: dict[str, Tensor] = field(default_factory=dict)  # the ignored elements
    # Of a tensor that is written in place, the ignored elements that the oracle leaves alone.
    untouched: dict[str, Tensor] = field(default_factory=dict)
    # For other data: inputs whose scalars or objects are not the case's, in the form of `Arena.template`.
    own_arguments: dict[str, Any] = field(default_factory=dict)
    # For each input that the implementation prepares, the slots that its function edited. Only the kernel sees these.
    edits: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    # For the case's data: a hash of each object that was made from other inputs, before any kernel had it.
    object_contents: dict[str, bytes | None] = field(default_factory=dict)
    # For other data: drawing it ran a step that may have pointed one of the case's objects at its arena.
    has_rebound_objects: bool = False
    # For other data with other lengths: its own plan, which has the case's shapes.
    plan: Plan | None = None
    _in_other_width: dict[Tensor, Tensor] = field(default_factory=dict)

    def values_of(self, slot: str) -> Tensor | None:
        """What the kernel finds in a slot. None for one that starts with poison."""
        if slot.endswith(_OTHER_WIDTH):
            if (values := self.values_of(slot.removesuffix(_OTHER_WIDTH))) is None:
                return None
            if values not in self._in_other_width:
                self._in_other_width[values] = values.to(_WIDTHS[values.dtype])
            return self._in_other_width[values]
        for edits in reversed(self.edits.values()):
            if slot in edits:
                return edits[slot]
        return self.slots.get(slot)


class Arena:
    def __init__(self, plan: Plan, device: torch.device, placement: Placement) -> None:
        self.plan, self.device, self.placement = plan, device, placement
        self.backend = regions.backend_on(device)
        self.slots: dict[str, Slot] = {}
        self.template: dict[str, Any] = {}  # the arguments, with Placed for each tensor
        # Slots that keep their contents. If a `from` function fills one, this has the values that were last put there.
        self.persistent: dict[str, Tensor | None] = {}
        self.planned: Draw | None = None  # the data on which the implementation's `plan` step last ran
        self._for_the_kernel: dict[str, Tensor | None] = {}  # None for an argument that is no tensor

    def add(
        self, name: str, layout: Layout, contents: Zone | None = None, placement: Placement | None = None
    ) -> Placed:
        self.slots[name] = Slot(
            name, layout, self.device, placement or self.placement, contents, 1 + len(self.slots) % 6
        )
        return Placed(name)

    def lodge(self, tensors: Mapping[str, Tensor]) -> None:
        """Move an object's views of one storage to a slot that keeps its address and its contents."""
        distinct = list({id(tensor): tensor for tensor in tensors.values()}.values())
        whole = (views.cover(distinct) if len(distinct) > 1 else distinct[0]).detach()
        name = next(iter(tensors)) if len(distinct) == 1 else f"the storage of {' and '.join(tensors)}"
        self.add(name, Layout.as_it_is(whole))
        self.slots[name].poison(Poison(NAN))
        self.slots[name].write(whole)
        self.persistent[name] = whole  # which stays valid, for a handle that has its address
        for tensor in distinct:
            tensor.data = self.slots[name].view(Layout.as_it_is(tensor))

    def input_of(self, slot: str) -> str:
        """The input that a slot was made for."""
        return slot if slot in self.plan.inputs else root_of(slot)

    def twin(self, placements: Mapping[str, Placement] | None = None) -> "Arena":
        """The same tensors at other addresses."""
        twin = Arena(self.plan, self.device, self.placement)
        twin.template = self.template
        twin.persistent = self.persistent
        for name, slot in self.slots.items():
            if name in self.persistent:  # an object may know its address
                twin.slots[name] = slot
            else:
                twin.add(name, slot.layout, slot.contents, (placements or {}).get(name))
        return twin

    @cached_property
    def case_bytes(self) -> int:
        """The size of the case's tensors, computed and returned ones included."""
        return max(self.plan.declared_bytes, sum(slot.end - slot.start for slot in self.slots.values()))

    def zones(self) -> list[Zone]:
        own = [zone for slot in self.slots.values() for zone in (slot.around, slot.contents) if zone]
        return own + [ignored_zone(name) for name, plan in self.plan.inputs.items() if plan and plan.ignore is not None]

    def is_object(self, name: str) -> bool:
        """Whether an argument is or holds something other than tensors and scalars, such as a module."""
        plain = Placed | int | float | str | torch.dtype | None
        return not all(isinstance(leaf, plain) for leaf in leaves(name, self.template[name]).values())

    def is_record(self, name: str) -> bool:
        """Whether one of the spec's own inputs is or holds a dataclass of tensors, which is data as a tensor is."""
        found = () if name in self.plan.prepared else leaves(name, self.template[name]).values()
        return any(is_dataclass(leaf) and tensors_in(name, leaf) for leaf in found)

    def holds_objects(self) -> bool:
        return any(map(self.is_object, self.template))

    def template_of(self, name: str, draw: Draw | None) -> Any:
        """Of an argument, or of an item in one, such as `params[0]`."""
        if name not in self.template:
            return leaves(root_of(name), self.template.get(root_of(name))).get(name)
        return draw.own_arguments[name] if draw and name in draw.own_arguments else self.template[name]

    def argument(self, name: str, draw: Draw | None = None) -> Any:
        """Tensors are new objects each time, so that a change to their shape or attributes does not last."""

        def resolve(_: str, leaf: Any) -> Any:
            if not isinstance(leaf, Placed):
                return leaf
            return self.slots[leaf.slot].view(leaf.view) if leaf.view else self.slots[leaf.slot].tensor.detach()

        return map_leaves(resolve, name, self.template_of(name, draw))

    def argument_of_the_kernel(self, name: str, draw: Draw) -> Any:
        """As `argument`, but `far` or in its other width. All other code gets the tensor as the spec describes it."""
        if name not in self._for_the_kernel:
            self._for_the_kernel[name] = self._find_for_the_kernel(name)
        return self.argument(name, draw) if (tensor := self._for_the_kernel[name]) is None else tensor.detach()

    def _find_for_the_kernel(self, name: str) -> Tensor | None:
        if not isinstance(placed := self.template[name], Placed):
            return None
        slot = self.slots.get(name + _OTHER_WIDTH) or self.slots[placed.slot]
        if placed.view:
            return slot.view(placed.view).data  # so that autograd does not take a write to another view for one to this
        return slot.far if slot.far is not None and slot.name == name else slot.tensor

    def add_other_width(self, name: str, like: Tensor) -> None:
        """A second slot for an index tensor, which is loaded with the same numbers."""
        shape = tuple(like.shape)
        self.add(name + _OTHER_WIDTH, Layout(_WIDTHS[like.dtype], shape, dense_strides(shape), 0))

    def load(self, draw: Draw, poison: Poison) -> dict[str, tuple[Region, Region, Region]]:
        """Queue the writes on the current stream. With a back end, gives each slot's two guards and its own bytes."""
        table, due = {}, list[Region]()
        for name, slot in self.slots.items():
            values = draw.values_of(name)
            if has_table := self.backend and poison is not NO_POISON:
                table[name] = slot.regions(poison, values)
            if name in self.persistent:
                if has_table:
                    due += table[name][:2]
                else:
                    slot.poison_guards(poison)
                if values is not None and self.persistent[name] is not values:
                    slot.write(values)
                    self.persistent[name] = values
            elif has_table and slot.is_dense:
                due += table[name]
            else:
                if poison is not NO_POISON or not slot.contents:
                    slot.poison(poison)
                if values is not None and slot.layout.span:
                    slot.write(values)
        if self.backend:
            self.backend.write(due)
        for name, mask in draw.input_masks.items():
            tensor = self.argument(name)
            for part, value in zip(
                bits(tensor).unbind(-1), self._ignored_words(name, tensor.dtype, poison), strict=False
            ):
                part.masked_fill_(mask, value)
        return table

    @cached_property
    def writable(self) -> dict[str, list[Layout]]:
        """For each slot that the kernel may write, the views of it that are outputs or scratch."""
        names = [name for name, plan in self.plan.inputs.items() if plan and plan.scratch]
        names += [name for name, plan in self.plan.outputs.items() if plan]
        found: dict[str, list[Layout]] = {}
        for leaf in leaves("", [self.template_of(name, None) for name in names]).values():
            if isinstance(leaf, Placed):
                found.setdefault(leaf.slot, []).append(leaf.view or self.slots[leaf.slot].layout)
        return found

    @cached_property
    def written_whole(self) -> set[str]:
        """The slots of which the kernel may write every byte between the guards."""
        layouts = {name: self.slots[name].layout for name in self.writable}
        return {
            name for name, own in layouts.items() if own in self.writable[name] and not (own.has_gaps or own.overlaps)
        }

    @cached_property
    def to_copy(self) -> list[Slot]:
        """Those that only a copy can be compared with after a call. The rest are compared with what was loaded."""
        masked = [self.template[name] for name, plan in self.plan.inputs.items() if plan and plan.ignore is not None]
        altered = {
            *self.writable,
            *(placed.slot for placed in masked),
            *(self.persistent.keys() - (self.plan.given or {}).keys()),
        }
        others = [slot for name, slot in self.slots.items() if name not in self.written_whole]
        return [slot for slot in others if slot.name in altered or not slot.is_dense]

    def slot_under(self, tensor: Tensor) -> str | None:
        """The name of the slot in whose memory a tensor lies."""
        for name, slot in self.slots.items():
            if tensor.numel() and slot.holds(tensor.data_ptr()):
                return name
        return None

    def shares_addresses(self, name: str) -> bool:
        placed = self.template[name]
        return bool((placed.view or self.slots[placed.slot].layout).overlaps)

    def _ignored_words(self, name: str, dtype: torch.dtype, poison: Poison) -> list[int]:
        """The bits to put in an ignored element. An empty list leaves the drawn value there.

        If the spec names a poison, that replaces NaN, and the other calls get the drawn values.
        """
        plan, byte = self.plan.inputs[name], poison.of(ignored_zone(name))
        assert plan
        if plan.poison is not None:
            return bits(from_numbers((plan.poison,), dtype))[0].tolist() if byte == NAN else []
        return [] if byte == HARMLESS else [word(byte, dtype)] * 2

    def collect(self, outputs: Mapping[str, Tensor], draw: Draw, poison: Poison) -> dict[str, Tensor]:
        """Copies of the outputs. In untouched regions, poison that is still there counts as the drawn value."""
        copies = {name: dense_copy(tensor) for name, tensor in outputs.items()}
        for name, region in draw.untouched.items():
            parts = bits(copies[name]).unbind(-1), bits(draw.inputs[name]).unbind(-1)
            for part, drawn, value in zip(*parts, self._ignored_words(name, copies[name].dtype, poison), strict=False):
                part.copy_(torch.where(region & (part == value), drawn, part))
        return copies


def ignored_zone(name: str) -> Zone:
    return Zone("ignored", f"the ignored region of {name}")
