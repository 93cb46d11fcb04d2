"""Affine quantization to int8, in fp16 steps. affine_quantize.cu states the contract."""

from pathlib import Path

import torch
from torch import Tensor

from kernelgate.cuda import Source

from ..contracts import cdiv, dense
from .common import C_TYPES, launch_threads

SOURCE = Source(Path(__file__).with_suffix(".cu"))


def quantize(x: Tensor, scale: float, offset: float) -> Tensor:
    x = dense("x", x, [torch.float32, torch.float16], x.shape)
    y = x.new_empty(x.shape, dtype=torch.int8)
    name = f"affine_quantize<{C_TYPES[x.dtype]}>"
    launch_threads(SOURCE, name, cdiv(x.numel(), 16), x, y, x.numel(), float(scale), float(offset))
    return y
