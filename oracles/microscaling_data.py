"""Data that tries the edges of a microscaling format."""

import torch
from torch import Tensor

from .microscaling import BLOCK, power_of_two, sizes


def make(_drawn: Tensor, data: str, format: str, round_scales_up: bool = False) -> Tensor:
    blocks = _drawn.double().reshape(-1, BLOCK)
    number = torch.arange(len(blocks), device=blocks.device)[:, None]
    if data == "zero_blocks":
        blocks = blocks * (number % 3 != 1)
    elif data == "scales":  # from blocks of subnormal values, to those just short of overflow
        blocks = blocks.clamp(-3.9, 3.9) * power_of_two(number % 262 - 135)
    elif data == "ties":
        table = sizes(format, blocks.device)
        midpoints = (table[:-1] + table[1:]) / 2
        chosen = midpoints[torch.arange(blocks.numel(), device=blocks.device) % len(midpoints)].view_as(blocks)
        # A block's first value fixes its scale: a power of two, the format's largest value, or one that saturates.
        top = power_of_two(table[-1].frexp().exponent - 1)
        chosen[:, :1] = torch.stack([top, table[-1], top * 1.96875])[number % 3]
        blocks = chosen.copysign(blocks) * power_of_two(number % 7 - 3)
    x = blocks.to(_drawn.dtype).view(_drawn.shape)
    if round_scales_up and x.dtype == torch.float32:  # or an fp32 logarithm may miss that a scale is just too small
        return (x.view(torch.int32) & ~0xFF).view(torch.float32)
    return x
