"""NVFP4: E2M1 codes in blocks of 16, each block with an E4M3 scale, under one fp32 global scale.

Vendors differ in how they reach the scale and apply it, so there is a recipe for each. In these, a is
a block's amax, s its rounded scale and d the global scale, all in fp32. Every divisor is a tensor: on
CUDA, torch turns division by a Python number into a multiplication.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate import formats


class Recipe(NamedTuple):
    scale: Callable[[Tensor, Tensor], Tensor]  # of a and d, before rounding
    element: Callable[[Tensor, Tensor, Tensor], Tensor]  # of x, s and d
    keeps_negative_zero: bool
    global_scale: Callable[[Tensor], Tensor] = lambda amax: _over(amax, 2688, amax)


def _over(a: Tensor | float, b: Tensor | float, like: Tensor) -> Tensor:
    return torch.as_tensor(a).to(like) / torch.as_tensor(b).to(like)


def _modelopt_scale(a: Tensor, d: Tensor) -> Tensor:
    scale = a / (6 * d)
    return torch.where(scale == 0, 1, scale).clamp(min=2.0**-9)


RECIPES = {
    "ours": Recipe(lambda a, d: a / (6 * d), lambda x, s, d: torch.where(s == 0, x * 0, x / (s * d)), True),
    "torchao": Recipe(
        lambda a, d: (_over(a, 6, d) / d).clamp(min=2.0**-6), lambda x, s, d: x * (_over(1, d, d) / s), True
    ),
    "torchao_cuda": Recipe(
        lambda a, d: (a * _over(1, 6, d) / d).clamp(min=2.0**-6),
        lambda x, s, d: x * (_over(1, d, d) / s),
        True,
        lambda amax: amax * _over(1, 2688, amax),
    ),
    "modelopt": Recipe(_modelopt_scale, lambda x, s, d: x / (s * d), False),
    "transformer_engine": Recipe(
        lambda a, d: a * (_over(1, d, d) * _over(1, 6, d)),
        lambda x, s, d: x * _over(1, s * _over(1, _over(1, d, d), d), d).clamp(max=torch.finfo(torch.float32).max),
        False,
    ),
}


def _global_scale(x: Tensor, given: float | None, steps: Recipe = RECIPES["ours"]) -> Tensor:
    one = x.new_ones((), dtype=torch.float32)
    if given is not None:
        return one * given
    return steps.global_scale(x.abs().max().float()) if x.any() else one


def quantize(
    x: Tensor, global_scale: float | None, swizzled: bool = False, recipe: str = "ours"
) -> tuple[Tensor, Tensor]:
    if recipe not in RECIPES:
        raise ValueError(f"unknown recipe {recipe!r}; choose from {', '.join(RECIPES)}")
    steps = RECIPES[recipe]
    d = _global_scale(x, global_scale, steps)
    codes, scales = [], []
    for slab in x.reshape(-1, 16).split(2**22):
        blocks = slab.float() if steps.keeps_negative_zero else slab.float() + 0.0
        scales.append(formats.encode_e4m3(steps.scale(blocks.abs().amax(1, keepdim=True), d)))
        codes.append(formats.pack_nibbles(formats.encode_e2m1(steps.element(blocks, scales[-1].float(), d))))
    rows, columns = x.shape
    linear = torch.cat(scales).view(rows, columns // 16)
    return torch.cat(codes).view(rows, columns // 2), formats.swizzle_scales(linear) if swizzled else linear


def dequantize(codes: Tensor, scales: Tensor, x: Tensor, global_scale: float | None, swizzled: bool = False) -> Tensor:
    if swizzled:
        scales = formats.unswizzle_scales(scales, len(x), x.shape[1] // 16)
    values = formats.decode_e2m1(formats.unpack_nibbles(codes))
    return values * scales.float().repeat_interleave(16, dim=1) * _global_scale(x, global_scale)
