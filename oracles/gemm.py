"""Matrix products: plain, of scaled FP8 operands, and grouped by expert."""

import torch
from torch import Tensor

from .packing import run_lengths

_BLOCK = 128


def gemm(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """A kernel may round the product before it adds the bias."""
    product = a @ b
    return product if bias is None else product.double().to(a.dtype) + bias


def scaled_gemm(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, scaling: str) -> Tensor:
    if scaling == "block":  # of 1 x 128 in a, and of 128 x 128 in b
        (k, n) = b.shape
        scale_a = scale_a.repeat_interleave(_BLOCK, 1)[:, :k]
        scale_b = scale_b.repeat_interleave(_BLOCK, 0).repeat_interleave(_BLOCK, 1)[:k, :n]
    return (a.float() * scale_a) @ (b.float() * scale_b)


def grouped_gemm(a: Tensor, b: Tensor, counts: Tensor) -> Tensor:
    return torch.cat([rows @ matrix for rows, matrix in zip(a.split(counts.tolist()), b.unbind(), strict=True)])


def counts(rows: int, split: str, _shares: Tensor) -> Tensor:
    return run_lengths(rows, split, _shares)


def offsets(counts: Tensor) -> Tensor:
    return counts.cumsum(0, dtype=torch.int32)
