"""Matrix products in plain torch, in the steps that a tiled kernel takes. The corpus plants faults in them."""

import torch
from torch import Tensor

_TILE = 128  # along k


def gemm(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    wide_a, wide_b = a.float(), b.float()
    total = wide_a[..., :0] @ wide_b[..., :0, :]
    for start in range(0, a.shape[-1], _TILE):
        total = total + wide_a[..., start : start + _TILE] @ wide_b[..., start : start + _TILE, :]
    return (total if bias is None else total + bias).to(a.dtype)


def scaled_gemm(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, scaling: str, dtype: torch.dtype) -> Tensor:
    if scaling != "block":
        return (a.float() @ b.float() * scale_a * scale_b).to(dtype)
    columns = torch.arange(b.shape[1], device=b.device) // _TILE
    total = scale_a.new_zeros(len(a), b.shape[1])
    for block, (left, right) in enumerate(zip(a.split(_TILE, 1), b.split(_TILE), strict=True)):
        total += left.float() @ right.float() * scale_a[:, block, None] * scale_b[block, columns]
    return total.to(dtype)


def grouped_gemm(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    ends = offsets.tolist()
    starts = [0, *ends[:-1]]
    parts = [
        a[start:end].float() @ b[expert].float() for expert, (start, end) in enumerate(zip(starts, ends, strict=True))
    ]
    return torch.cat(parts).to(a.dtype)
