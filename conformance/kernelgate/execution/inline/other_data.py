"""Other data for arguments whose contract is unknown. It is made by small changes to the caller's."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from kernelgate.numerics.bits import bits
from kernelgate.numerics.rounding import is_integer

_HALVED = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.complex64, torch.complex128)


def candidates(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """From the most changed to the least.

    Moving whole rows keeps them sorted or normalised, and halving keeps signs, order and ranges that start at 0.
    Wider integers may be indices or lengths, so they stay. If there is nothing else, the largest are moved.
    """
    payload = [name for name, tensor in tensors.items() if tensor.itemsize == 1 or not is_integer(tensor.dtype)]
    largest = max((tensor.numel() for tensor in tensors.values()), default=0)
    payload = payload or [name for name, tensor in tensors.items() if tensor.numel() == largest]
    moved = dict(tensors) | {name: _moved(tensors[name]) for name in payload}
    yield {name: _halved(tensor) for name, tensor in moved.items()}
    yield moved
    yield {name: _halved(tensor) for name, tensor in tensors.items()}


def _moved(tensor: Tensor) -> Tensor:
    dimension = next((dimension for dimension, size in enumerate(tensor.shape) if size > 1), None)
    if dimension is None or not tensor.numel():
        return tensor
    return bits(tensor).roll(1, dimension).view(-1).view(tensor.dtype).view(tensor.shape)


def _halved(tensor: Tensor) -> Tensor:
    return tensor * 0.5 if tensor.dtype in _HALVED else tensor
