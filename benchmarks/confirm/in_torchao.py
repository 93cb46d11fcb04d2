"""torchao's MX quantizer."""

import torch
from torchao.prototype.mx_formats.mx_tensor import to_mx

if __name__ == "__main__":
    for exponent in (-118, -119):  # the second block's scale is 2^-127, the smallest that the format has
        x = torch.full([1, 32], 2.0**exponent, device="cuda" if torch.cuda.is_available() else "cpu")
        scales, codes = to_mx(x, torch.float8_e4m3fn, 32)
        back = float(codes[0, 0].float()) * 2.0 ** (int(scales.view(torch.uint8)) - 127)
        print(f"a block of 2^{exponent} comes back {back / 2.0**exponent:g} times as large")
