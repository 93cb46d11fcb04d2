"""A 1 by k or k by 1 DCNv4 whose offsets and weights are a linear function of its input."""

import torch
from torch import Tensor

from ..contracts import cdiv, require
from .dcnv4 import dcnv4_forward, dcnv4_int8_forward


class DCNv4Strip(torch.nn.Module):
    """Inputs and outputs are [N, H * W, C]. There is no value or output projection."""

    def __init__(self, channels: int, k: int, orientation: str, group: int) -> None:
        super().__init__()
        require(orientation in ("h", "v"), f"orientation must be 'h' or 'v', not {orientation!r}")
        require(k > 0 and k % 2 == 1, f"k must be odd, so that the image keeps its size, not {k}")
        require(group > 0 and channels % group == 0, f"{group} groups do not divide {channels} channels")
        self.kernel = (1, k) if orientation == "h" else (k, 1)
        self.pad = (self.kernel[0] // 2, self.kernel[1] // 2)
        self.groups = (group, channels // group)
        self.offset_mask = torch.nn.Linear(channels, cdiv(3 * group * k, 8) * 8)

    def forward(self, x: Tensor, shape: tuple[int, int]) -> Tensor:
        image = x.unflatten(1, shape)
        y = dcnv4_forward(image, self.offset_mask(image), *self.kernel, 1, 1, *self.pad, 1, 1, *self.groups, 1.0, 1, 0)
        return y.flatten(1, 2)

    def forward_int8(self, x_int8: Tensor, shape: tuple[int, int], value_scale: float, output_scale: float) -> Tensor:
        """The module must be in fp16. Its layer sees the dequantized input."""
        image = x_int8.unflatten(1, shape)
        offsets = self.offset_mask(image.half().mul_(value_scale))
        y = dcnv4_int8_forward(image, offsets, *self.kernel, *self.pad, *self.groups, 1.0, value_scale, output_scale)
        return y.flatten(1, 2)


def build(channels: int, k: int, orientation: str, group: int, weight: Tensor, bias: Tensor) -> DCNv4Strip:
    module = DCNv4Strip(channels, k, orientation, group).to(weight).requires_grad_(False)
    module.offset_mask.load_state_dict({"weight": weight, "bias": bias})
    return module


def both_forms(
    module: DCNv4Strip,
    x: Tensor | None,
    x_int8: Tensor,
    shape: tuple[int, int],
    value_scale: float,
    output_scale: float,
) -> tuple[Tensor | None, Tensor]:
    return None if x is None else module(x, shape), module.forward_int8(x_int8, shape, value_scale, output_scale)
