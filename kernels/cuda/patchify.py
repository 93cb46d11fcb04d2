"""Normalize an image and cut it into patches. patchify.cu states the contract."""

import math
from pathlib import Path

from torch import Tensor

from kernelgate.cuda import Source

from ..contracts import patchify_tensors
from .common import launch_threads

SOURCE = Source(Path(__file__).with_suffix(".cu"))


def normalize_and_patchify(
    image: Tensor, image_scale: Tensor, image_bias: Tensor, patch_size: int, padded_height: int, padded_width: int
) -> Tensor:
    *inputs, out = patchify_tensors(image, image_scale, image_bias, patch_size, padded_height, padded_width)
    side = math.gcd(patch_size, 4)
    sizes = (*image.shape[1:], padded_height // patch_size, padded_width // patch_size, patch_size)
    launch_threads(SOURCE, f"patchify<{side}>", out.numel() // side**2, *inputs, out, *sizes)
    return out
