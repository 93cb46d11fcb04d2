"""ModelOpt's NVFP4 quantizer, behind the bundled spec's signature."""

import torch
from modelopt.torch.quantization.qtensor import NVFP4QTensor

from kernelgate.formats import swizzle_scales


def quantize(x, global_scale, swizzled):
    scale = None if global_scale is None else torch.full((), global_scale, device=x.device)
    quantized, scales, _ = NVFP4QTensor.quantize(x, 16, weights_scaling_factor_2=scale)
    # This function of ModelOpt's gives linear scales only, so the swizzle is ours.
    return quantized._quantized_data, swizzle_scales(scales) if swizzled else scales
