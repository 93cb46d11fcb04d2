"""bitsandbytes' kernels, under the standard specs' argument names."""

from typing import Any

import bitsandbytes
from bitsandbytes import functional
from torch import Tensor


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    q, greatest, _ = functional.int8_vectorwise_quant(x)
    return q, greatest[:, None] / 127


def pack(codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """It stores a column after another, with the first of two codes in the high half of their byte."""
    return (codes[0::2] << 4 | codes[1::2]).T.reshape(-1, 1).contiguous(), scales.T.float().flatten().contiguous()


def nf4_gemm(a: Tensor, packed: tuple[Tensor, Tensor], bias: Tensor | None, n: int, k: int, group_size: int) -> Any:
    weights, scales = packed
    state = functional.QuantState(scales, (n, k), blocksize=group_size, quant_type="nf4", dtype=a.dtype)
    return bitsandbytes.matmul_4bit(a, weights, state, bias=bias)
