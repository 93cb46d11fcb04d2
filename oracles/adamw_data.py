"""An optimizer's lists of tensors. Each tensor is the start of one row of a matrix of random values."""

import torch
from torch import Tensor


def params(_noise: Tensor, dtype: torch.dtype, has_empty: bool) -> list[Tensor]:
    return _cut(_noise[0] / 8, dtype, has_empty)


def grads(_gradient: Tensor, tensors: int, has_empty: bool) -> list[Tensor]:
    return _cut(_gradient.view(tensors, len(_gradient) // tensors), _gradient.dtype, has_empty)


def exp_avgs(_noise: Tensor, _gradient: Tensor, step: int, state_dtype: torch.dtype, has_empty: bool) -> list[Tensor]:
    return _cut(_noise[1] * _earlier(_gradient, _noise, step) / 2, state_dtype, has_empty)


def exp_avg_sqs(
    _noise: Tensor, _gradient: Tensor, step: int, state_dtype: torch.dtype, has_empty: bool
) -> list[Tensor]:
    return _cut((_noise[2].square() + 0.25) * _earlier(_gradient, _noise, step).square(), state_dtype, has_empty)


def state_steps(tensors: int, step: int, staggered: bool, device: torch.device) -> list[Tensor]:
    return [torch.tensor(float(step + staggered * (index % 7)), device=device) for index in range(tensors)]


def _earlier(gradient: Tensor, noise: Tensor, step: int) -> Tensor:
    """The size of earlier gradients: 0 before the first step, and then by turns that of this one and 1."""
    size = gradient.view_as(noise[0]).float().abs().nan_to_num(1, 1)
    size[:, 1::2] = 1
    return size * (step > 1)


def _cut(rows: Tensor, dtype: torch.dtype, has_empty: bool) -> list[Tensor]:
    """One tensor has a whole row, and which one follows from the sizes. Some are matrices."""
    count, n = rows.shape
    turns = (n, 1, n // 3 + 1, max(n - 1, 1), min(n, 64), n // 8 + 1, n)
    sizes = [turns[(index - n % count) % len(turns)] for index in range(count)]
    if has_empty:
        sizes[0] = sizes[count // 2] = sizes[-1] = 0
    parts = (row[:size].to(dtype, copy=True) for row, size in zip(rows, sizes, strict=True))
    return [part.view(-1, 4) if len(part) % 4 == 0 else part for part in parts]
