"""Affine quantization to int8 as Ascend's AscendQuant does it, with every step rounded to fp16."""

import torch
from torch import Tensor


def reference(x: Tensor, scale: float, offset: float) -> Tensor:
    # fp32 has over twice fp16's digits, so an fp32 step and then a cast is an fp16 step.
    factor, addend = torch.tensor([scale, offset], dtype=torch.float32, device=x.device).half().float()
    product = x.half().float().mul_(factor).half()
    return product.float().add_(addend).half().float().round_().clamp_(-128, 127).to(torch.int8)


def in_fp32(x: Tensor, scale: float, offset: float) -> Tensor:
    """The textbook form. It differs from the reference by 1 on about 0.1% of ordinary inputs."""
    return (x.float() * scale + offset).round().clamp(-128, 127).to(torch.int8)


def same(y: Tensor) -> Tensor:
    return y


def choose_data(ordinary: Tensor, extremes: Tensor | None, data: str) -> Tensor:
    if data in ("every_half", "half_midpoints"):
        sizes = torch.arange(0x7C00, dtype=torch.int16, device=ordinary.device).view(torch.float16).float()
        if data == "half_midpoints":
            sizes = (sizes + sizes.roll(1)) / 2
        values = torch.cat([sizes, -sizes])
        return values[ordinary.argsort(stable=True) % len(values)].to(ordinary.dtype)  # in a random order
    return (ordinary if extremes is None else extremes).clone()
