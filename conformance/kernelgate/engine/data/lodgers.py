"""The tensors inside a spec's objects, such as a module's weights, are inputs too.

The kernel gets the same object in every call, since it may hold a handle or keep a cache there. So its tensors are
moved between guards once, and stay at that address. One whose address the object has stored stays where it is.
"""

import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import is_dataclass

import torch
from torch import Tensor

from kernelgate.engine.memory.arena import Arena
from kernelgate.engine.memory.poison import HARMLESS, NAN, word
from kernelgate.engine.usercode import functions
from kernelgate.tensors import views
from kernelgate.tensors.bits import bits
from kernelgate.tensors.trees import held_in, is_plain_tensor, leaves, tensors_in

_POINTERS, _MOST_POINTERS = (torch.int64, torch.uint64), 4096


def lodge(arena: Arena, written_by_the_oracle: Callable[[], Collection[str]]) -> None:
    """Guard those that the kernel has no reason to write."""
    plan, tensors, free = arena.plan, {}, set()
    planned = functions.imported(plan.step).names if plan.step else ()
    for name, declared in plan.inputs.items():
        if not declared or not declared.source:
            continue
        is_state = declared.once or declared.scratch or name in planned
        for place, value in leaves(name, arena.template[name]).items():
            # What an implementation keeps in an object of its own is its business, unless that is plainly data.
            is_private = name in plan.prepared and not is_dataclass(value)
            held = {path: tensor for path, tensor in tensors_in(place, value).items() if is_plain_tensor(tensor)}
            addresses = _possible_addresses(value, held.values()) if held and not is_state else set()
            for path, tensor in held.items():
                if tensor.device == arena.device and _can_move(tensor, arena):
                    tensors[path] = tensor
                    is_input = isinstance(tensor, torch.nn.Parameter) or not (is_private or _is_blank(tensor))
                    if is_state or not is_input or tensor.data_ptr() in addresses:
                        free.add(path)
    if groups := [group for group in views.by_storage(tensors) if free.isdisjoint(group)]:
        written = set(written_by_the_oracle())
        for group in filter(written.isdisjoint, groups):
            arena.lodge(group)


def _possible_addresses(value: object, tensors: Iterable[Tensor]) -> set[int]:
    """The whole numbers that an object holds, also in a table of pointers."""
    tables = [each for each in tensors if each.dtype in _POINTERS and not each.is_meta]
    rows = [table.flatten()[:_MOST_POINTERS].tolist() for table in tables]
    return {*held_in("", value, (int,)).values(), *itertools.chain(*rows)}


def _can_move(tensor: Tensor, arena: Arena) -> bool:
    """A view of another input is guarded already."""
    return not (tensor.is_conj() or tensor.is_neg() or tensor.is_inference() or arena.slot_under(tensor))


def _is_blank(tensor: Tensor) -> bool:
    """A workspace starts as zeros, or as the NaN that `torch.empty` gives a `from` function."""
    return any((bits(tensor.detach()) == word(byte, tensor.dtype)).all() for byte in (HARMLESS, NAN))
