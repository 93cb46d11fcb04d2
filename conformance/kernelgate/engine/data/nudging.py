"""Other data for arguments whose contract is unknown. It is made by small changes to the caller's."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from kernelgate.tensors.bits import bits
from kernelgate.tensors.rounding import is_integer, widen

_HALVED = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.complex64, torch.complex128)
_MANY = 16  # elements, below which a pattern may be chance


def candidates(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """From the most changed to the least.

    Moving whole rows keeps them sorted or normalised, and halving keeps signs, order and ranges that start at 0.
    Wider integers may be indices or lengths, so they mostly stay. If there is nothing else, the largest are moved.
    """
    moved = dict(tensors) | {name: _moved(tensors[name]) for name in _payload(tensors)}
    both = {name: _halved(tensor) for name, tensor in moved.items()}
    if indices := _movable_indices(tensors):
        yield both | {name: _moved(tensors[name]) for name in indices}
    yield both
    yield moved
    yield {name: _halved(tensor) for name, tensor in tensors.items()}


def keeping_patterns(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Keeps each pattern that a kernel could rightly rely on, such as a triangle, or a mask's 0 and 1."""
    payload = _payload(tensors)
    movable = [name for name in payload if not _has_positions(tensors[name])]
    if movable == payload:  # otherwise an index may say where the pattern lies
        movable += _movable_indices(tensors)
    moved = dict(tensors) | {name: _moved(tensors[name]) for name in movable}
    return {name: t if t.dtype not in _HALVED or _has_scale(t) else _halved(t) for name, t in moved.items()}


def changed(tensor: Tensor) -> Tensor | None:
    """None if that could send an index astray."""
    return None if _is_wide_integer(tensor) else _halved(_moved(tensor))


def has_pattern(tensor: Tensor) -> bool:
    """Whether a kernel could rightly rely on something in these floats, which new values would lack."""
    return _has_positions(tensor) or _has_scale(tensor)


def _is_wide_integer(tensor: Tensor) -> bool:
    return tensor.itemsize > 1 and is_integer(tensor.dtype)


def _payload(tensors: Mapping[str, Tensor]) -> list[str]:
    largest = max((tensor.numel() for tensor in tensors.values()), default=0)
    payload = [name for name, tensor in tensors.items() if not _is_wide_integer(tensor)]
    return payload or [name for name, tensor in tensors.items() if tensor.numel() == largest]


def _movable_indices(tensors: Mapping[str, Tensor]) -> list[str]:
    """All the wider integers, if they can move in step and none is sorted, as offsets are."""
    found = {name: tensor for name, tensor in tensors.items() if _is_wide_integer(tensor) and tensor.numel() > 1}
    are_in_step = len({len(tensor) for tensor in found.values()}) == 1
    return list(found) if are_in_step and not any(map(_is_sorted, found.values())) else []


def _moving_dimension(tensor: Tensor) -> int | None:
    return next((dimension for dimension, size in enumerate(tensor.shape) if size > 1 and tensor.numel()), None)


def _moved(tensor: Tensor) -> Tensor:
    if (dimension := _moving_dimension(tensor)) is None:
        return tensor
    return bits(tensor).roll(1, dimension).view(-1).view(tensor.dtype).view(tensor.shape)


def _halved(tensor: Tensor) -> Tensor:
    return tensor * 0.5 if tensor.dtype in _HALVED else tensor


def _numbers(tensor: Tensor) -> Tensor:
    values = widen(tensor.cpu())
    return values.abs() if values.is_complex() else values


def _is_sorted(tensor: Tensor) -> bool:
    steps = _numbers(tensor).diff(dim=_moving_dimension(tensor) or 0)
    return not (steps < 0).any() or not (steps > 0).any()


def _has_positions(tensor: Tensor) -> bool:
    """Whether it is sorted or symmetric, or has a region of zeros, as a triangle, a mask or padding has."""
    if _moving_dimension(tensor) is None:
        return True
    values = _numbers(tensor)
    is_square = values.dim() > 1 and values.shape[-1] == values.shape[-2] > 1
    is_symmetric = is_square and values.allclose(values.mT, rtol=1e-2)
    return is_symmetric or _is_sorted(tensor) or bool(((values == 0) | ~values.isfinite()).double().mean() > 0.1)


def _has_scale(tensor: Tensor) -> bool:
    """Whether it holds whole numbers or a few values, lies in a narrow range, or has normalised rows."""
    values = torch.atleast_1d(_numbers(tensor))
    if not values.numel() or (values == values.round()).all():
        return True
    is_narrow = 4 * values.min() > values.max() > 0
    if values.numel() >= _MANY and (is_narrow or 4 * len(values.unique()) <= _MANY):
        return True
    measures = [values.sum(-1), values.square().sum(-1), values.exp().sum(-1)]
    measures += [values.diagonal(dim1=-2, dim2=-1)] if values.dim() > 1 else []
    return any(((measure - 1).abs() < 0.02).all() for measure in measures)
