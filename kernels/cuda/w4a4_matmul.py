"""4-bit by 4-bit matmul through int8 codebooks. w4a4_matmul.cu states the contract."""

from pathlib import Path

import torch
from torch import Tensor

from kernelgate.cuda import Source

from ..contracts import cdiv, dense, require
from .common import C_TYPES

SOURCE = Source(Path(__file__).with_suffix(".cu"))


def matmul_packed_w4a4_int8(
    packed_activations: Tensor,
    packed_weight_indices: Tensor,
    token_norms: Tensor,
    row_norms: Tensor,
    activation_codes: Tensor,
    weight_codes: Tensor,
    *,
    activation_scale: float,
    weight_scale: float,
    out_features: int,
    in_features: int,
    bias: Tensor | None = None,
    output_dtype: torch.dtype = torch.bfloat16,
    weight_k_major: bool = False,
) -> Tensor:
    n, k = out_features, in_features
    require(0 < k < 131072 and k % 64 == 0, f"in_features must be a positive multiple of 64 below 131072, not {k}")
    require(output_dtype in (torch.float16, torch.bfloat16), f"output_dtype must be 16-bit, not {output_dtype}")
    activations = dense("packed_activations", packed_activations, [torch.uint8], [None, k // 2])
    rows = len(activations)
    tensors = (
        activations,
        dense("packed_weight_indices", packed_weight_indices.reshape(-1), [torch.uint8], [n * k // 2]),
        dense("token_norms", token_norms, [torch.float32], [rows]),
        dense("row_norms", row_norms, [torch.bfloat16], [n]),
        dense("activation_codes", activation_codes, [torch.int8], [16]),
        dense("weight_codes", weight_codes, [torch.int8], [16]),
        None if bias is None else dense("bias", bias, [output_dtype], [n]),
    )
    y = torch.empty(rows, n, dtype=output_dtype, device=activations.device)
    if y.numel():
        block_rows = 1 if rows == 1 else 4 if rows <= 4 else 8
        name = f"w4a4_matmul<{C_TYPES[output_dtype]}, {block_rows}, {'true' if weight_k_major else 'false'}>"
        blocks = cdiv(rows, block_rows) * cdiv(n, 32)
        SOURCE.launch(name, blocks, 256, *tensors, y, rows, n, k, float(activation_scale), float(weight_scale))
    return y
