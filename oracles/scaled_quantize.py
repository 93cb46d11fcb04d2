"""Quantization to FP8 or int8 with fp32 scales.

Libraries differ in two places, where only the product of a code and its scale is judged. Each keeps the scale of a tiny
group above a floor of its own. And int8 saturates at -127 in some, and at -128 in others.
"""

import torch
from torch import Tensor

from .activations import swiglu
from .microscaling import power_of_two
from .norms import rms_norm

_HIGHEST_FLOOR = 2**-9  # on a group's greatest size. This one is vLLM's


def quantize(
    x: Tensor,
    scale: Tensor | None,
    weight: Tensor | None,
    residual: Tensor | None,
    up: Tensor | None,
    eps: float,
    scaling: str,
    group_size: int,
    use_ue8m0: bool,
    largest: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """A kernel may round the result of the norm or of SwiGLU, as two calls would. The engine rounds the codes."""
    values, total = (x, x) if weight is None else rms_norm(x, weight, residual, eps)
    values = (values if up is None else swiglu(values, up)).double().to(x.dtype).float()
    if scale is None:
        groups = values.view(1, 1, -1) if scaling == "tensor" else values.unflatten(1, (-1, group_size))
        scale = groups.abs().amax(2).clamp(min=2**-100) / largest
        scale = scale.log2().ceil().exp2() if use_ue8m0 else scale
    least = -128 if largest == 127 else -largest
    return (values / _for_each_code(scale, x)).clamp(least, largest), scale, total


def restored(q: Tensor, scales: Tensor) -> Tensor:
    return q.float() * _for_each_code(scales, q)


def free_scales(scales: Tensor, largest: int, use_ue8m0: bool) -> Tensor:
    return scales * largest < _HIGHEST_FLOOR * (2 if use_ue8m0 else 1)


def free_codes(q: Tensor, scales: Tensor, largest: int, use_ue8m0: bool) -> Tensor:
    return _for_each_code(free_scales(scales, largest, use_ue8m0), q) | (q.float() < -largest)


def fixed_codes(q: Tensor, scales: Tensor, largest: int, use_ue8m0: bool) -> Tensor:
    """But for the greatest, so that `restored` is judged for every kernel."""
    return ~free_codes(q, scales, largest, use_ue8m0) & (q.float() < largest)


def give_every_size(x: Tensor) -> None:
    """In place, so that x keeps its layouts and kinds of values."""
    x.copy_(x * power_of_two(torch.arange(len(x), device=x.device) % 81 - 40)[:, None])


def _for_each_code(of_groups: Tensor, q: Tensor) -> Tensor:
    return of_groups.repeat_interleave(q.shape[1] // of_groups.shape[1], 1)
