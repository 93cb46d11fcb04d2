"""Inputs that come with their values, as a caller's arguments do, and are not drawn."""

from collections.abc import Mapping

import torch
from torch import Tensor

from kernelgate.engine.memory.arena import Arena, Draw, Placed
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.slots import Layout, Slot, on_storage
from kernelgate.spec.plans import Given, TensorPlan
from kernelgate.spec.variations import dense_strides
from kernelgate.tensors.bits import dense_copy


def place(arena: Arena, given: Mapping[str, Given]) -> Draw:
    """Give each a place in the empty arena."""
    for name, tensor in arena.plan.inputs.items():
        assert tensor
        base = given[name].view_of
        arena.template[name] = Placed(base, Layout.of(tensor)) if base else arena.add(name, Layout.of(tensor))
        if given[name].stays and not base:
            arena.persistent[name] = None
    return draw_of(arena, {name: given[name].values for name in arena.slots})


def draw_of(arena: Arena, slots: Mapping[str, Tensor]) -> Draw:
    """With these dense values in the slots."""
    inputs = {}
    for name in arena.plan.inputs:
        placed = arena.template[name]
        inputs[name], layout = slots[placed.slot], arena.slots[placed.slot].layout
        if view := placed.view:
            offset = view.offset - layout.offset * layout.dtype.itemsize // view.dtype.itemsize
            inputs[name] = on_storage(
                inputs[name].untyped_storage(), Layout(view.dtype, view.shape, view.strides, offset)
            )
    return Draw(dict(slots), inputs)


def laid_out(
    plans: Mapping[str, TensorPlan], given: Mapping[str, Given], values: Mapping[str, Tensor], device: torch.device
) -> dict[str, Tensor]:
    """Private copies, with the strides, offsets and overlaps of the originals. One with no values holds zeros."""
    bases = {name: each.view_of for name, each in given.items() if each.view_of}
    copies = {}
    for name, plan in plans.items():
        if name in bases:
            continue
        layout = Layout.of(plan)
        own = values[name] if name in values else torch.zeros(layout.shape, dtype=layout.dtype, device=device)
        if layout.offset or layout.strides != dense_strides(layout.shape):
            (slot := Slot(name, layout, device, Placement.BARE, None, 0)).write(own)
            copies[name] = slot.tensor
        else:
            copies[name] = dense_copy(own, device).as_strided(layout.shape, layout.strides).detach()
    for name, base in bases.items():
        copies[name] = on_storage(copies[base].untyped_storage(), Layout.of(plans[name]))
    return copies
