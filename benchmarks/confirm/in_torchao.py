"""torchao's MX and FP8 quantizers."""

import torch
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
from torchao.quantization import Float8Tensor

from benchmarks.confirm.showing import DEVICE

if __name__ == "__main__":
    for mode in (ScaleCalculationMode.FLOOR, ScaleCalculationMode.RCEIL):
        for exponent in (-118, -119):  # the second block's scale is 2^-127, the smallest that the format has
            scales, codes = to_mx(torch.full([1, 32], 2.0**exponent, device=DEVICE), torch.float8_e4m3fn, 32, mode)
            back = float(codes[0, 0].float()) * 2.0 ** (int(scales.view(torch.uint8)) - 127)
            print(f"with {mode.name}, a block of 2^{exponent} comes back {back / 2.0**exponent:g} times as large")
    zeros = Float8Tensor.from_hp(torch.zeros(1, 16, dtype=torch.bfloat16, device=DEVICE))
    print(f"in a Float8Tensor, a row of zeros comes back as {float(zeros.dequantize()[0, 0]):g}")
