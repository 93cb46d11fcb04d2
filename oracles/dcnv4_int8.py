"""DCNv4 on int8: dequantize, convolve, then clamp(round(y / output_scale), -128, 127)."""

import torch
from torch import Tensor

from kernelgate import Bounded

from .dcnv4 import Window, convolve, in_slabs


def reference(
    value: Tensor,
    offset_mask: Tensor,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
    group: int,
    offset_scale: float,
    value_scale: float,
    output_scale: float,
) -> Bounded:
    def slab(images: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        total, error = convolve(images, offsets, Window(kernel_h, pad_h), Window(kernel_w, pad_w), group, offset_scale)
        gain = value_scale / output_scale
        # The scales may each be rounded to fp32, and be applied in two steps.
        return (total * gain).float(), ((error + 2.0**-22 * total.abs()) * gain).float()

    return Bounded(*in_slabs(slab, value, offset_mask))  # the rules round and saturate it


def step_of(tensor: Tensor) -> float:
    """The scale that takes a tensor's amax to 127."""
    return (float(tensor.abs().max()) if tensor.any() else 127.0) / 127


def quantized(tensor: Tensor, scale: float) -> Tensor:
    return in_slabs(lambda slab: ((slab.double() / scale).round().clamp(-128, 127).to(torch.int8),), tensor)[0]


def value_scale(real_value: Tensor, fixed_scales: list[float] | None) -> float:
    return fixed_scales[0] if fixed_scales else step_of(real_value)


def value(real_value: Tensor, value_scale: float) -> Tensor:
    return quantized(real_value, value_scale)


def output_scale(
    value: Tensor,
    offset_mask: Tensor,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
    group: int,
    offset_scale: float,
    value_scale: float,
    fixed_scales: list[float] | None,
    headroom: float,
) -> float:
    """The output's amax / 127, times `headroom`: below 1, outputs saturate."""
    if fixed_scales:
        return fixed_scales[1]
    windows = Window(kernel_h, pad_h), Window(kernel_w, pad_w)
    total, _ = convolve(value, offset_mask, *windows, group, offset_scale, with_error=False)
    return step_of(total) * value_scale * headroom
