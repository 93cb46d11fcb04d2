"""All the tensors of a call, placed in memory. Any draw of the case's data can be loaded into them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kernelgate.execution.poison import NAN, Poison, Zone, word
from kernelgate.execution.slots import Layout, Slot
from kernelgate.numerics.bits import bits
from kernelgate.numerics.rounding import round_once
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
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device = plan, device
        self.slots: dict[str, Slot] = {}
        self.template: dict[str, Any] = {}  # the arguments, with Placed for each tensor

    def add(self, name: str, layout: Layout, contents: Zone | None = None) -> Placed:
        self.slots[name] = Slot(name, layout, self.device, contents)
        return Placed(name)

    def twin(self) -> "Arena":
        """The same tensors at other addresses."""
        twin = Arena(self.plan, self.device)
        twin.template = self.template
        for name, slot in self.slots.items():
            twin.add(name, slot.layout, slot.contents)
        return twin

    def argument(self, name: str) -> Any:
        """Tensors are new objects each time, so that a change to their shape or attributes does not last."""

        def resolve(_: str, leaf: Any) -> Any:
            if not isinstance(leaf, Placed):
                return leaf
            return self.slots[leaf.slot].view(leaf.view) if leaf.view else self.slots[leaf.slot].tensor.detach()

        return map_leaves(resolve, name, self.template[name])

    def arguments(self) -> dict[str, Any]:
        return {name: self.argument(name) for name in self.template}

    def load(self, draw: Draw, poison: Poison) -> None:
        """Queue the writes on the current stream. Nothing here waits for the device."""
        for name, slot in self.slots.items():
            slot.load(draw.slots.get(name), poison)
        for name, mask in draw.input_masks.items():
            self._spoil_ignored(name, mask, poison.of(ignored_zone(name)))

    def _spoil_ignored(self, name: str, mask: Tensor, byte: int) -> None:
        """Where the spec names the poison, it stands in for NaN, and the drawn values for the others."""
        tensor, plan = self.argument(name), self.plan.inputs[name]
        assert plan
        words = [word(byte, tensor.dtype)] * 2
        if plan.poison is not None:
            if byte != NAN:
                return
            exact = torch.tensor([plan.poison], dtype=torch.float64 if isinstance(plan.poison, float) else None)
            words = bits(round_once(exact, tensor.dtype))[0].tolist()
        for part, value in zip(bits(tensor).unbind(-1), words, strict=False):
            part.masked_fill_(mask, value)


def ignored_zone(name: str) -> Zone:
    return Zone("ignored", f"the ignored region of {name}")
