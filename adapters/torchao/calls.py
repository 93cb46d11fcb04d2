"""torchao's kernels, under the standard specs' argument names."""

import torch
from torch import Tensor
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx

_DTYPES = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "e2m1": torch.float4_e2m1fn_x2}


def mx_quantize(x: Tensor, format: str, round_scales_up: bool) -> tuple[Tensor, Tensor]:
    mode = ScaleCalculationMode.RCEIL if round_scales_up else ScaleCalculationMode.FLOOR
    scales, codes = to_mx(x, _DTYPES[format], 32, mode)
    return codes.view(torch.uint8), scales.view(torch.uint8)
