"""A product with 4-bit weights, whose rows share scales and zero points in groups."""

import torch
from torch import Tensor

from .gemm import gemm


def w4a16_gemm(
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    bias: Tensor | None,
    g_idx: Tensor | None,
    group_size: int,
    levels: list[float] | None,
) -> Tensor:
    """A kernel may round each weight to 16 bits, and each level.

    It may scale the code and the zero point apart, and round each. Marlin counts that zero point from the code 0, and
    tinygemm from the code 8.
    """
    groups = torch.arange(len(codes), device=a.device) // group_size if g_idx is None else g_idx
    if levels:
        return gemm(a, torch.tensor(levels, device=a.device).to(a.dtype)[codes.long()] * scales[groups], bias)
    if zeros is None:
        return gemm(a, (codes.int() - 8) * scales[groups], bias)
    wide = scales.float()
    from_0 = (zeros * wide).to(a.dtype)
    from_8 = (from_0 - 8 * wide).to(a.dtype)
    return gemm(a, ((codes * wide[groups]).to(a.dtype) - (from_8 + 8 * wide)[groups]).to(a.dtype), bias)


def pack(codes: Tensor) -> Tensor:
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=codes.device)[:, None]
    return (codes.reshape(-1, 8, codes.shape[1]).int() << shifts).sum(1, dtype=torch.int32)


def shuffled_groups(_shares: Tensor, group_size: int) -> Tensor:
    return (_shares.argsort(stable=True) // group_size).int()
