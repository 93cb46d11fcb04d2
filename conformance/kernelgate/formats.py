"""Small number formats and layouts, for oracles. Encoding rounds once, to nearest with ties to even."""

import torch
from torch import Tensor

from kernelgate.tensors.rounding import round_once

__all__ = [
    "decode_e2m1",
    "encode_e2m1",
    "encode_e4m3",
    "pack_nibbles",
    "swizzle_scales",
    "unpack_nibbles",
    "unswizzle_scales",
]

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def encode_e2m1(values: Tensor) -> Tensor:
    """uint8 codes: bit 3 is the sign, also of a zero. Above 6 saturates. NaN has no code, and becomes a zero."""
    size = values.abs()
    codes = values.signbit().to(torch.uint8) << 3
    for code in range(1, 8):
        midpoint = (_E2M1[code - 1] + _E2M1[code]) / 2
        codes += size > midpoint if code % 2 else size >= midpoint
    return codes


def decode_e2m1(codes: Tensor) -> Tensor:
    """The float32 values of codes from 0 to 15."""
    sizes = torch.tensor(_E2M1, dtype=torch.float32, device=codes.device)
    return torch.cat([sizes, -sizes])[codes.int()]


def encode_e4m3(values: Tensor) -> Tensor:
    """`float8_e4m3fn`, saturating at 448, where torch's own cast may give NaN. `.float()` decodes it."""
    return round_once(values, torch.float8_e4m3fn)


def pack_nibbles(codes: Tensor) -> Tensor:
    """[..., 2n] codes from 0 to 15 to [..., n] bytes. The even element is in the low nibble."""
    if codes.shape[-1] % 2:
        raise ValueError(f"an odd number of codes, {codes.shape[-1]}, does not fill whole bytes")
    return (codes[..., 0::2] | codes[..., 1::2] << 4).to(torch.uint8)


def unpack_nibbles(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4], dim=-1).flatten(-2)


def swizzle_scales(scales: Tensor) -> Tensor:
    """The layout that tensor-core GEMMs want, of one-byte [rows, columns] scales.

    The result is padded with zeros to multiples of 128 rows and 4 columns. With T = padded columns / 4, scale
    (r, c) is at byte ((r // 128) * T + c // 4) * 512 + (r % 32) * 16 + (r % 128 // 32) * 4 + c % 4.
    """
    rows, columns = scales.shape
    padded = scales.new_zeros(rows + -rows % 128, columns + -columns % 4, dtype=torch.uint8)
    padded[:rows, :columns] = scales.view(torch.uint8)
    tiles = padded.view(len(padded) // 128, 4, 32, padded.shape[1] // 4, 4)
    return tiles.transpose(1, 3).reshape(padded.shape).view(scales.dtype)


def unswizzle_scales(swizzled: Tensor, rows: int, columns: int) -> Tensor:
    high, wide = -(-rows // 128), -(-columns // 4)
    tiles = swizzled.view(torch.uint8).reshape(high, wide, 32, 4, 4)
    return tiles.transpose(1, 3).reshape(128 * high, 4 * wide)[:rows, :columns].view(swizzled.dtype)
