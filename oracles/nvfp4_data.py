"""Inputs that reach the corners of NVFP4. Each is shaped from random noise, so every seed differs."""

import torch
from torch import Tensor

MIDPOINTS = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]


def with_pattern(noise: Tensor, pattern: str | None, global_scale: float | None) -> Tensor:
    if pattern is None:
        return noise.clone()
    blocks = noise.float().view(-1, 16)
    number = torch.arange(len(blocks), device=noise.device)[:, None]
    order = blocks.argsort(dim=1, stable=True)
    # Block by block, every positive E4M3 value, and then the next one.
    scale, following = ((number % 126 + i).clamp(max=126).byte().view(torch.float8_e4m3fn).float() for i in (1, 2))
    d = global_scale or 1
    match pattern:
        case "zero_blocks":  # of both signs, among ordinary ones
            blocks = blocks * (blocks[:, :1] > -0.5)
        case "sweep":  # from scales that round to 0, through subnormal ones, to those that saturate
            blocks = blocks * 2.0 ** (number % 37 - 20) * d
        case "ties":  # every midpoint of E2M1 under every scale, and then a step to either side
            sizes = blocks.new_tensor([6, 0, *MIDPOINTS, *MIDPOINTS])[order] * scale * d
            step = torch.where(order > 1, (number // 126 + 1) % 3 - 1, 0).short()
            blocks = (sizes.bfloat16().view(torch.int16) + step).view(torch.bfloat16).float().copysign(blocks.flip(1))
        case "scale_ties":  # amax / 6 is a midpoint of E4M3
            middle = torch.where(number % 127 == 126, 2.0**-10, (scale + following) / 2)
            blocks = blocks / blocks.abs().amax(1, keepdim=True) * (6 * middle * d)
        case "infinite":
            blocks = torch.where(blocks.abs() > 2.5, blocks * torch.inf, blocks)
        case "outlier":  # the tensor's amax is its last element, and negative
            blocks[-1, -1] = -37
        case _:
            raise ValueError(f"unknown pattern {pattern!r}")
    return blocks.view(noise.shape).bfloat16()
