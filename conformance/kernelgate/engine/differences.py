"""Compare tensors bit for bit, and say where they differ."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from kernelgate.engine.memory import regions
from kernelgate.tensors.bits import PIECE, Index, bits, bits_differ, pieces
from kernelgate.tensors.views import form
from kernelgate.tolerance.expected import flat
from kernelgate.tolerance.mismatches import Mismatches

Outputs = dict[str, Tensor]


def _find(
    outputs: Outputs, mark: Callable[[str, Index], Tensor], masks: Mapping[str, Tensor], before: Outputs | None
) -> dict[str, Mismatches]:
    found = {name: Mismatches(tensor.shape) for name, tensor in outputs.items()}
    for name, tensor in outputs.items():
        for index in pieces(tensor.shape):
            picked = mark(name, index) & ~masks[name][index] if name in masks else mark(name, index)
            if picked.any():
                earlier = [flat(before[name], index, None)] if before else []
                found[name].add(index, None, picked.reshape(-1) * 2, flat(tensor, index, None), earlier, "earlier")
    return {name: mismatches for name, mismatches in found.items() if mismatches.count}


def _described(found: Mapping[str, Mismatches], verb: str) -> str | None:
    texts = (
        "\n  ".join([f"{name}: {some.count:,} of {math.prod(some.shape):,} elements {verb}", *some.lines()])
        for name, some in found.items()
    )
    return "\n".join(texts) or None


def describe_marked(
    outputs: Outputs, mark: Callable[[str, Index], Tensor], masks: Mapping[str, Tensor], verb: str
) -> str | None:
    """Describe the judged elements that `mark` picks in each piece of each tensor, if it picks any."""
    return _described(_find(outputs, mark, masks, None), verb)


def find_differences(outputs: Outputs, before: Outputs, masks: Mapping[str, Tensor]) -> dict[str, Mismatches]:
    return _find(outputs, lambda name, index: bits_differ(outputs[name][index], before[name][index]), masks, before)


def same_bits(outputs: Outputs, before: Outputs, masks: Mapping[str, Tensor]) -> bool:
    """Whether every judged element has the same bits."""
    outputs = {name: tensor for name, tensor in outputs.items() if tensor is not before[name]}
    if table := table_of_equal(outputs, before):
        backend = regions.backend_on(next(iter(outputs.values())).device)
        if backend and backend.holds(table):
            return True
    for name, tensor in outputs.items():
        if name not in masks and tensor.numel() <= PIECE:
            if not torch.equal(bits(tensor), bits(before[name])):
                return False
            continue
        for index in pieces(tensor.shape):
            unequal = bits_differ(tensor[index], before[name][index])
            if (unequal & ~masks[name][index] if name in masks else unequal).any():
                return False
    return True


def differ(a: Tensor, b: Tensor) -> bool:
    """In their form, or in any bit."""
    if form(a) != form(b):
        return True
    a, b = (tensor.detach().resolve_conj().resolve_neg() for tensor in (a, b))
    return not same_bits({"": a}, {"": b}, {})


def table_of_equal(outputs: Outputs, before: Outputs) -> list[regions.Region]:
    """The regions that hold if all have the same bits. Empty unless all are dense, and on one device."""
    pairs = [(tensor, before[name]) for name, tensor in outputs.items()]
    for a, b in pairs:
        device = pairs[0][0].device
        if not (_is_dense_on(device, a) and _is_dense_on(device, b) and (a.dtype, a.shape) == (b.dtype, b.shape)):
            return []
    return [(a.data_ptr(), a.nbytes, b.data_ptr(), 0) for a, b in pairs]


def _is_dense_on(device: torch.device, tensor: Tensor) -> bool:
    """A subclass, or autograd's stand-in for zeros, may have no memory."""
    is_plain = type(tensor) is Tensor and not (tensor.is_conj() or tensor.is_neg())
    return is_plain and tensor.device == device and tensor.is_contiguous() and tensor.data_ptr() != 0


def describe_difference(outputs: Outputs, before: Outputs, masks: Mapping[str, Tensor]) -> str | None:
    return (
        None if same_bits(outputs, before, masks) else _described(find_differences(outputs, before, masks), "changed")
    )
