"""torchao's NVFP4 functions, behind the bundled spec's signature."""

import torch
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale, to_blocked


def quantize(x, global_scale, swizzled):
    if global_scale is None:
        scale = per_tensor_amax_to_scale(x.abs().max() if x.numel() else x.new_ones(()))
    else:
        scale = torch.full((), global_scale, device=x.device)
    scales, codes = nvfp4_quantize(x, 16, scale)
    if swizzled:
        scales = to_blocked(scales).view(-(-len(x) // 128) * 128, -1)
    return codes, scales
