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
    patch_size: int,
    padded_height: int,
    padded_width: int,
    spread: Tensor | None = None,
) -> Tensor:
    """As an image processor does it, without folding the constants."""
    mean, std = _per_channel(means, image, spread, 0).float(), _per_channel(stds, image, spread, 1).float()
    return (_patches(image, patch_size, padded_height, padded_width) / 255 - mean) * (1 / std)


def same(patches: Tensor) -> Tensor:
    return patches


def _per_channel(values: list[float], image: Tensor, spread: Tensor | None, row: int) -> Tensor:
    """`spread` has a row of factors for the means, and one for the standard deviations."""
    repeated = [values[channel % len(values)] for channel in range(image.shape[1])]
    listed = image.new_tensor(repeated, dtype=torch.float64)
    return (listed if spread is None else listed * spread[row]).view(1, -1, 1, 1)


def scale_of(stds: list[float], image: Tensor, spread: Tensor | None = None) -> Tensor:
    return (1 / (255 * _per_channel(stds, image, spread, 1))).float()


def bias_of(means: list[float], stds: list[float], image: Tensor, spread: Tensor | None = None) -> Tensor:
    return (-_per_channel(means, image, spread, 0) / _per_channel(stds, image, spread, 1)).float()


def make_whole(image: Tensor) -> None:
    """In place, since a second image would not fit beside a large case."""
    image.floor_()
