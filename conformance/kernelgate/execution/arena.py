"""All the tensors of a call, placed in memory. Any draw of the case's data can be loaded into them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernelgate.execution.damage import Damage, holds
from kernelgate.execution.memory import Placement
from kernelgate.execution.poison import HARMLESS, NAN, Poison, Zone, word
from kernelgate.execution.slots import SMALL, Layout, Slot
from kernelgate.numerics.bits import bits, dense_copy
from kernelgate.numerics.rounding import from_numbers
from kernelgate.spec.plans import Plan


@dataclass(frozen=True)
class Placed:
    """Stands for a tensor: a slot's own, or a view of it."""

    slot: str
    view: Layout | None = None


@dataclass
class Draw:
    """One set of a case's data. Every tensor here is dense, and no kernel ever sees it."""

    slots: dict[str, Tensor] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    input_masks: dict[str, Tensor] = field(default_factory=dict)
    _bytes: dict[Tensor, Tensor] = field(default_factory=dict)

    def bytes_of(self, slot: str) -> Tensor:
        if (tensor := self.slots[slot]) not in self._bytes:
            self._bytes[tensor] = tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)
        return self._bytes[tensor]


def map_leaves(function: Callable[[str, Any], Any], name: str, value: Any) -> Any:
    """Apply a function to each item, and its name, in nested lists, tuples and dicts."""
    if type(value) is dict:
        return {key: map_leaves(function, f"{name}[{key!r}]", item) for key, item in value.items()}
    if type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make")):
        items = [map_leaves(function, f"{name}[{i}]", item) for i, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    return function(name, value)


def leaves(name: str, value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_leaves(found.__setitem__, name, value)
    return found


class Arena:
    def __init__(self, plan: Plan, device: torch.device, placement: Placement) -> None:
        self.plan, self.device, self.placement = plan, device, placement
        self.slots: dict[str, Slot] = {}
        self.template: dict[str, Any] = {}  # the arguments, with Placed for each tensor

    def add(
        self, name: str, layout: Layout, contents: Zone | None = None, placement: Placement | None = None
    ) -> Placed:
        self.slots[name] = Slot(
            name, layout, self.device, placement or self.placement, contents, 1 + len(self.slots) % 6
        )
        return Placed(name)

    def twin(self, placements: Mapping[str, Placement] | None = None) -> "Arena":
        """The same tensors at other addresses."""
        twin = Arena(self.plan, self.device, self.placement)
        twin.template = self.template
        for name, slot in self.slots.items():
            twin.add(name, slot.layout, slot.contents, (placements or {}).get(name))
        return twin

    def zones(self) -> list[Zone]:
        own = [zone for slot in self.slots.values() for zone in (slot.around, slot.contents) if zone]
        return own + [ignored_zone(name) for name, plan in self.plan.inputs.items() if plan and plan.ignore is not None]

    def holds_objects(self) -> bool:
        plain = Placed | int | float | str | torch.dtype | None
        return not all(isinstance(leaf, plain) for leaf in leaves("", self.template).values())

    def argument(self, name: str) -> Any:
        """Tensors are new objects each time, so that a change to their shape or attributes does not last."""

        def resolve(_: str, leaf: Any) -> Any:
            if not isinstance(leaf, Placed):
                return leaf
            return self.slots[leaf.slot].view(leaf.view) if leaf.view else self.slots[leaf.slot].tensor.detach()

        return map_leaves(resolve, name, self.template[name])

    def arguments(self) -> dict[str, Any]:
        return {name: self.argument(name) for name in self.template}

    def load(self, draw: Draw, poison: Poison, unset: bool = False) -> None:
        """Queue the writes on the current stream. With `unset`, outputs and scratch are left alone."""
        targets, sources = [], []
        for name, slot in self.slots.items():
            if not (unset and slot.contents):
                slot.poison(poison)
            if name not in draw.slots or not slot.layout.span:
                continue
            if slot.own_bytes is None:
                slot.write(draw.slots[name])
            else:
                targets.append(slot.own_bytes)
                sources.append(draw.bytes_of(name))
        if targets:
            torch._foreach_copy_(targets, sources)
        for name, mask in draw.input_masks.items():
            tensor = self.argument(name)
            for part, value in zip(
                bits(tensor).unbind(-1), self._ignored_words(name, tensor.dtype, poison), strict=False
            ):
                part.masked_fill_(mask, value)

    @cached_property
    def _writable(self) -> list[Placed]:
        names = [name for name, plan in self.plan.inputs.items() if plan and plan.scratch]
        names += [name for name, plan in self.plan.outputs.items() if plan]
        found = leaves("", [self.template.get(name) for name in names]).values()
        return [leaf for leaf in found if isinstance(leaf, Placed)]

    @cached_property
    def _groups(self) -> list[list[Slot]]:
        """Slots that are inspected together: the small ones that a kernel may not write, and then each other."""
        written = {placed.slot for placed in self._writable}
        fixed = [slot for name, slot in self.slots.items() if name not in written]
        small = [slot for slot in fixed if slot.raw.nbytes <= SMALL and slot.words.dtype == torch.int64]
        return [small] * bool(small) + [[slot] for slot in self.slots.values() if slot not in small]

    def remember(self, poison: Poison) -> dict[int, Tensor | int]:
        """What each group holds: a copy, or just its poison if the kernel may write the whole tensor."""
        free = {placed.slot for placed in self._writable if not placed.view}
        return {
            i: poison.of(group[0].around) if group[0].name in free else torch.cat([slot.words for slot in group])
            for i, group in enumerate(self._groups)
        }

    def damage(self, before: dict[int, Tensor | int], read_only: bool = False) -> list[Damage]:
        """The writes since `remember` that a kernel had no right to make. Groups leave `before` once inspected.

        Unless only the `read_only` slots are inspected, looking destroys the outputs.
        """
        found: list[Damage] = []
        for i in list(before):
            group = self._groups[i]
            written = [placed for placed in self._writable if placed.slot == group[0].name]
            if written and read_only:
                continue
            earlier = before.pop(i)
            for placed in written:
                group[0].erase(placed.view or group[0].layout, earlier)
            if not holds(torch.cat([slot.words for slot in group]) if group[1:] else group[0].words, earlier):
                parts = earlier.split([len(s.words) for s in group]) if isinstance(earlier, Tensor) else [earlier]
                found += (damage for slot, part in zip(group, parts, strict=True) for damage in slot.damage(part))
        return found

    def shares_addresses(self, name: str) -> bool:
        placed = self.template[name]
        return bool((placed.view or self.slots[placed.slot].layout).overlaps)

    def _ignored_words(self, name: str, dtype: torch.dtype, poison: Poison) -> list[int]:
        """The bits of an ignored element, or none to leave the drawn value, which is the harmless one.

        Where the spec names a poison, the drawn values are also the second.
        """
        plan, byte = self.plan.inputs[name], poison.of(ignored_zone(name))
        assert plan
        if plan.poison is not None:
            return bits(from_numbers((plan.poison,), dtype))[0].tolist() if byte == NAN else []
        return [] if byte == HARMLESS else [word(byte, dtype)] * 2

    def collect(
        self, outputs: Mapping[str, Tensor], draw: Draw, poison: Poison, untouched: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Copies of the outputs. In the `untouched` regions, poison that is still there counts as the drawn value."""
        copies = {name: dense_copy(tensor) for name, tensor in outputs.items()}
        for name, region in untouched.items():
            parts = bits(copies[name]).unbind(-1), bits(draw.inputs[name]).unbind(-1)
            for part, drawn, value in zip(*parts, self._ignored_words(name, copies[name].dtype, poison), strict=False):
                part.copy_(torch.where(region & (part == value), drawn, part))
        return copies


def ignored_zone(name: str) -> Zone:
    return Zone("ignored", f"the ignored region of {name}")
