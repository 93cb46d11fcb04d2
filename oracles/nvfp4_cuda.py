"""NVFP4 as ModelOpt and TransformerEngine compute it on a GPU. The recipes of nvfp4.py are accepted too.

These have a file of their own because a case's definition covers its oracle's source: a recipe added to nvfp4.py
would outdate every stored report of the bundled spec.
"""

import torch
from torch import Tensor

from kernelgate import formats

from . import nvfp4

RECIPES = (*nvfp4.RECIPES, "modelopt_cuda", "transformer_engine_cuda")
_LARGEST = torch.finfo(torch.float32).max


def quantize(
    x: Tensor, global_scale: float | None, swizzled: bool = False, recipe: str = "ours"
) -> tuple[Tensor, Tensor]:
    if recipe not in RECIPES:
        raise ValueError(f"unknown recipe {recipe!r}; choose from {', '.join(RECIPES)}")
    if recipe == "modelopt_cuda":
        return _modelopt(x, global_scale, swizzled)
    if recipe == "transformer_engine_cuda":
        return _transformer_engine(x, global_scale, swizzled)
    return nvfp4.quantize(x, global_scale, swizzled, recipe)


def _modelopt(x: Tensor, global_scale: float | None, swizzled: bool) -> tuple[Tensor, Tensor]:
    """Only amax / 2688 divides by a Python number, which torch turns into a multiplication, as it does for torchao."""
    if global_scale is None and x.any():
        global_scale = nvfp4.RECIPES["torchao_cuda"].global_scale(x.abs().max().float()).item()
    return nvfp4.quantize(x, global_scale, swizzled, "modelopt")


def _transformer_engine(x: Tensor, global_scale: float | None, swizzled: bool) -> tuple[Tensor, Tensor]:
    """Its kernel starts from g = 2688 / amax, which the reciprocal of amax / 2688 can miss by a bit."""
    one = x.new_ones((), dtype=torch.float32)
    if global_scale is not None:
        amax = one * global_scale * 2688  # the kernel can be given an amax, but no scale
    elif x.any():
        amax = x.abs().max().float()
    else:
        amax = one * 2688  # for zeros, g is 1
    g = (one * 2688 / amax).clamp(max=_LARGEST)
    sixth = one / (one * 6)
    codes, scales = [], []
    for slab in x.reshape(-1, 16).split(2**22):
        blocks = slab.float()
        scales.append(formats.encode_e4m3(blocks.abs().amax(1, keepdim=True) * (g * sixth)))
        factor = (one / (scales[-1].float() * (one / g))).clamp(max=_LARGEST)
        codes.append(formats.pack_nibbles(formats.encode_e2m1(blocks * factor)))
    rows, columns = x.shape
    linear = torch.cat(scales).view(rows, columns // 16)
    return torch.cat(codes).view(rows, columns // 2), formats.swizzle_scales(linear) if swizzled else linear
