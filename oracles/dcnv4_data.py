"""Inputs that reach the corners of DCNv4. Each is shaped from random noise, so every seed differs."""

import torch
from torch import Tensor


def offset_mask(noise: Tensor, offsets: str, group: int, points: int) -> Tensor:
    result = noise.clone()
    used = result[..., : 3 * group * points].unflatten(3, (group, 3 * points))
    shifts, weights = used[..., : 2 * points], used[..., 2 * points :]
    if offsets == "far":
        shifts *= 8
    elif offsets in ("halves", "wild", "nan_weights"):
        # Points land on pixels and on the image's borders. fp32 holds these coordinates exactly, so
        # there is no doubt which corners a point reads, or whether it counts.
        chance = shifts.float() * 1000 % 1
        shifts.mul_(4).round_().div_(2)
        if offsets == "wild":
            largest = torch.finfo(noise.dtype).max
            wild = noise.new_tensor([torch.nan, torch.inf, -torch.inf, largest, -largest, 65504, -32768, 4096])
            shifts.copy_(torch.where(chance < 0.25, wild[(chance * 32).long() % 8], shifts))
        weights.mul_(8).round_().div_(8)
        if offsets == "nan_weights":
            weights.masked_fill_(weights > 1.2, torch.nan)
    elif offsets != "normal":
        raise ValueError(f"unknown offsets {offsets!r}")
    return result


def add_nans(value: Tensor) -> None:
    """In place. Not Inf, for which right ways to interpolate disagree."""
    value.masked_fill_(value > 5, torch.nan)
