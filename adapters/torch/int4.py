"""torch's int4 matmul, tinygemm. Its weights are (code - 8) * scale + offset, in a packing of its own."""

import torch
from torch import Tensor


def pack(codes: Tensor, scales: Tensor, zeros: Tensor | None) -> tuple[Tensor, Tensor]:
    offsets = torch.zeros_like(scales) if zeros is None else scales * (8 - zeros.int())
    if codes.is_cuda:
        inner_tiles = next(tiles for tiles in (8, 4, 2) if len(codes) % (16 * tiles) == 0)
        weights = torch._convert_weight_to_int4pack((codes[0::2] << 4 | codes[1::2]).T.contiguous(), inner_tiles)
    else:
        weights = torch._convert_weight_to_int4pack_for_cpu(codes.T.int().contiguous(), 1)
    return weights, torch.stack([scales, offsets], 2).contiguous()


def w4a16_gemm(a: Tensor, packed: tuple[Tensor, Tensor], group_size: int) -> Tensor:
    weights, scales_and_offsets = packed
    multiply = torch._weight_int4pack_mm if a.is_cuda else torch._weight_int4pack_mm_for_cpu
    return multiply(a, weights, group_size, scales_and_offsets)
