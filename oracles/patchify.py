"""Pad an image with zeros, normalize it, and cut it into patches [B, patches, C, p, p]."""

import torch
from torch import Tensor

from kernelgate import MulAdd


def _patches(image: Tensor, patch_size: int, padded_height: int, padded_width: int) -> Tensor:
    batch, channels, height, width = image.shape
    padded = image.new_zeros(batch, channels, padded_height, padded_width)
    padded[..., :height, :width] = image
    grid = padded.view(batch, channels, padded_height // patch_size, patch_size, padded_width // patch_size, patch_size)
    return grid.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)


def reference(
    image: Tensor, image_scale: Tensor, image_bias: Tensor, patch_size: int, padded_height: int, padded_width: int
) -> MulAdd:
    return MulAdd(_patches(image, patch_size, padded_height, padded_width), image_scale, image_bias)


def step_by_step(
    image: Tensor,
    means: list[float],
    stds: list[float],
    spread: Tensor | None,
    patch_size: int,
    padded_height: int,
    padded_width: int,
) -> Tensor:
    """As an image processor does it, without folding the constants."""
    mean, std = _statistics(means, stds, spread, image).float().unbind()
    return (_patches(image, patch_size, padded_height, padded_width) / 255 - mean) * (1 / std)


def same(patches: Tensor) -> Tensor:
    return patches


def _statistics(means: list[float], stds: list[float], spread: Tensor | None, image: Tensor) -> Tensor:
    """Each channel's mean and standard deviation, as [2, 1, C, 1, 1]."""
    repeated = [[values[channel % len(values)] for channel in range(image.shape[1])] for values in (means, stds)]
    both = image.new_tensor(repeated, dtype=torch.float64)
    return (both if spread is None else both * spread).view(2, 1, -1, 1, 1)


def scale_of(means: list[float], stds: list[float], image: Tensor, spread: Tensor | None = None) -> Tensor:
    return (1 / (255 * _statistics(means, stds, spread, image)[1])).float()


def bias_of(means: list[float], stds: list[float], image: Tensor, spread: Tensor | None = None) -> Tensor:
    mean, std = _statistics(means, stds, spread, image).unbind()
    return (-mean / std).float()


def make_whole(image: Tensor) -> None:
    """In place, since a second image would not fit beside a large case."""
    image.floor_()
