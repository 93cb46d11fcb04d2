"""Pad an image with zeros, apply v * scale + bias, and write it as patches [B, patches, C, p, p]."""

import triton
import triton.language as tl
from torch import Tensor

from ..contracts import cdiv, patchify_tensors

BLOCK = 2048


# Triton takes an argument annotated `int` for 32 bits.
@triton.jit(do_not_specialize=["count", "channels", "height", "width", "grid_height", "grid_width"])
def _patchify(
    image: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    channels: tl.int64,
    height: tl.int64,
    width: tl.int64,
    grid_height: tl.int64,
    grid_width: tl.int64,
    PATCH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < count
    plane = index // (PATCH * PATCH)
    channel, patch = plane % channels, plane // channels
    x = patch % grid_width * PATCH + index % PATCH
    y = patch // grid_width % grid_height * PATCH + index // PATCH % PATCH
    batch = patch // grid_width // grid_height
    inside = live & (x < width) & (y < height)
    pixel = tl.load(image + ((batch * channels + channel) * height + y) * width + x, mask=inside, other=0.0)
    tl.store(out + index, pixel * tl.load(scale + channel) + tl.load(bias + channel), mask=live)


def normalize_and_patchify(
    image: Tensor, image_scale: Tensor, image_bias: Tensor, patch_size: int, padded_height: int, padded_width: int
) -> Tensor:
    *inputs, out = patchify_tensors(image, image_scale, image_bias, patch_size, padded_height, padded_width)
    if count := out.numel():
        sizes = (*image.shape[1:], padded_height // patch_size, padded_width // patch_size)
        _patchify[(cdiv(count, BLOCK),)](*inputs, out, count, *sizes, patch_size, BLOCK)
    return out
