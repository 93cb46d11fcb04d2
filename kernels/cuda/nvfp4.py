"""BF16 to NVFP4. nvfp4.cu states the contract."""

from pathlib import Path

import torch
from torch import Tensor

from kernelgate.cuda import Source

from ..contracts import nvfp4_tensors
from .common import launch_threads

SOURCE = Source(Path(__file__).with_suffix(".cu"))
_AMAX_THREADS = 2**18  # enough to fill a GPU, and few enough that the atomics do not queue


def quantize(x: Tensor, global_scale: float | None, swizzled: bool = False) -> tuple[Tensor, Tensor]:
    """With no global scale, it is the tensor's amax / 2688, or 1 for a tensor of zeros."""
    x, codes, scales = nvfp4_tensors(x, global_scale, swizzled)
    amax = None
    if global_scale is None:
        amax, blocks = x.new_zeros(1, dtype=torch.float32), x.numel() // 16
        launch_threads(SOURCE, "nvfp4_amax", min(blocks, _AMAX_THREADS), x, blocks, amax)
    sizes = (len(x), x.shape[1] // 16, bool(swizzled), float(global_scale or 1))
    launch_threads(SOURCE, "nvfp4_quantize", scales.numel(), x, codes, scales, *sizes, amax)
    return codes, scales
