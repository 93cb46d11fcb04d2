"""The conversion in section 6.3 of the OCP Microscaling Formats specification 1.0.

A block's scale is the power of two below its largest size, over the format's largest power of two. Elements round to
nearest, with ties to even, and saturate. Of two 4-bit codes, the first is in the low half of their byte.
With `round_scales_up`, a scale at which some element would saturate is doubled.
"""

import torch
from torch import Tensor

BLOCK = 32
_FORMATS = {"e4m3": (4, 3, 448.0), "e5m2": (5, 2, 57344.0), "e2m1": (2, 1, 6.0)}  # bits, bits, and the largest value


def sizes(format: str, device: torch.device) -> Tensor:
    """The finite values from 0 upward. Each one's index is its code."""
    exponent_bits, fraction_bits, largest = _FORMATS[format]
    steps, bias = 2**fraction_bits, 2 ** (exponent_bits - 1) - 1
    fields = (divmod(code, steps) for code in range(2**exponent_bits * steps))
    values = (((exponent > 0) + fraction / steps) * 2.0 ** (max(exponent, 1) - bias) for exponent, fraction in fields)
    return torch.tensor([value for value in values if value <= largest], dtype=torch.float64, device=device)


def quantize(x: Tensor, format: str, round_scales_up: bool = False) -> tuple[Tensor, Tensor]:
    table, blocks = sizes(format, x.device), x.double().unflatten(1, (x.shape[1] // BLOCK, BLOCK))
    greatest, largest = blocks.abs().amax(2).frexp(), table[-1].frexp()
    is_doubled = (greatest.mantissa > largest.mantissa) & round_scales_up
    exponents = (greatest.exponent - largest.exponent + is_doubled).clamp(-127, 127)
    scaled = (blocks.abs() * power_of_two(-exponents)[..., None]).flatten(1)
    midpoints = (table[:-1] + table[1:]) / 2
    down, up = torch.bucketize(scaled, midpoints), torch.bucketize(scaled, midpoints, right=True)
    codes = torch.where(down % 2 == 0, down, up) + x.signbit() * _sign_bit(format)
    return codes[:, 0::2] + 16 * codes[:, 1::2] if format == "e2m1" else codes, exponents + 127


def elements(codes: Tensor, format: str) -> Tensor:
    """A code that is not finite gives NaN."""
    codes, sign = codes.long(), _sign_bit(format)
    codes = torch.stack([codes % 16, codes // 16], 2).flatten(1) if format == "e2m1" else codes
    finite = sizes(format, codes.device).float()
    table = torch.cat([finite, finite.new_full([sign - len(finite)], torch.nan)])
    return torch.cat([table, -table]).take(codes)


def zero_blocks(x: Tensor) -> Tensor:
    """Any scale is right for these."""
    return x.reshape(len(x), x.shape[1] // BLOCK, BLOCK).eq(0).all(2)


def power_of_two(exponents: Tensor) -> Tensor:
    """Exact on every device."""
    return ((exponents.long() + 1023) << 52).view(torch.float64)


def _sign_bit(format: str) -> int:
    return 8 if format == "e2m1" else 128
