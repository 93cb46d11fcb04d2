"""Matrix products: plain, of scaled FP8 operands, and grouped by expert."""

import torch
from torch import Tensor

from .microscaling import sizes
from .packing import run_lengths


def gemm(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """A kernel may round the product before it adds the bias."""
    product = a @ b
    return product if bias is None else product.double().to(a.dtype) + bias


def scaled_gemm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    scaling: str,
    scale_block_k: int = 128,
    scale_block_n: int = 128,
) -> Tensor:
    scale_a, scale_b = scale_a.float(), scale_b.float()
    if scaling == "block":  # of 1 x scale_block_k in a, and of scale_block_k x scale_block_n in b
        (k, n) = b.shape
        scale_a = scale_a.repeat_interleave(scale_block_k, 1)[:, :k]
        scale_b = scale_b.repeat_interleave(scale_block_k, 0).repeat_interleave(scale_block_n, 1)[:k, :n]
    return (a.float() * scale_a) @ (b.float() * scale_b)


def round_to_fp4(a: Tensor, b: Tensor) -> None:
    """In place, so that the operands keep their layouts and kinds of values."""
    table = sizes("e2m1", a.device).float()
    for operand in (a, b):
        values = operand.float().contiguous()
        operand.copy_(table[torch.bucketize(values.abs(), (table[:-1] + table[1:]) / 2)].copysign(values))


def grouped_gemm(a: Tensor, b: Tensor, counts: Tensor) -> Tensor:
    return torch.cat([rows @ matrix for rows, matrix in zip(a.split(counts.tolist()), b.unbind(), strict=True)])


def counts(rows: int, split: str, _shares: Tensor) -> Tensor:
    return run_lengths(rows, split, _shares)


def offsets(counts: Tensor) -> Tensor:
    return counts.cumsum(0, dtype=torch.int32)
