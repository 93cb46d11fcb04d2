"""4-bit by 4-bit matmul: an exact integer sum, then a scaled fp32 epilogue."""

import torch
from torch import Tensor

from kernelgate import MulAdd


def decode(packed: Tensor, codes: Tensor) -> Tensor:
    """[..., K/2] bytes to [..., K] codes. A byte's low nibble comes first."""
    pairs = torch.stack([codes.expand(16, 16), codes[:, None].expand(16, 16)], dim=-1).view(torch.int16).flatten()
    decoded = pairs.index_select(0, packed.flatten().int()).view(torch.int8)
    return decoded.view(*packed.shape[:-1], 2 * packed.shape[-1]).double()


def draw_codes(activation_codes: Tensor, weight_codes: Tensor, generator: torch.Generator) -> None:
    """In place, over the listed tables."""
    for codes in (activation_codes, weight_codes):
        codes.random_(-128, 128, generator=generator)


def reference(
    packed_activations: Tensor,
    packed_weight_indices: Tensor,
    token_norms: Tensor,
    row_norms: Tensor,
    activation_codes: Tensor,
    weight_codes: Tensor,
    activation_scale: float,
    weight_scale: float,
    out_features: int,
    in_features: int,
    bias: Tensor | None = None,
    weight_k_major: bool = False,
    epilogue: str = "factor_first",
) -> MulAdd:
    if epilogue not in ("factor_first", "sum_first"):
        raise ValueError(f"unknown epilogue {epilogue!r}; choose from factor_first, sum_first")
    n, half_k = out_features, in_features // 2
    weights = packed_weight_indices.view(half_k, n).T if weight_k_major else packed_weight_indices.view(n, half_k)

    # Every partial sum is an integer below 2^31, so fp64 holds it exactly, in any order.
    # Decoding a slab of rows at a time bounds the memory.
    slab = max((2**20 if weights.is_cpu else 2**24) // in_features, 1)
    sums = torch.empty(len(packed_activations), n, dtype=torch.int32, device=weights.device)
    for rows, out_rows in zip(packed_activations.split(slab), sums.split(slab), strict=True):
        activations = decode(rows, activation_codes)
        for columns, out in zip(weights.split(slab), out_rows.split(slab, dim=1), strict=True):
            out.copy_(activations @ decode(columns, weight_codes).T)

    addend = 0.0 if bias is None else bias
    if epilogue == "sum_first":
        return MulAdd((sums * token_norms[:, None]).mul_(row_norms), activation_scale * weight_scale, addend)
    scale = torch.tensor([activation_scale, weight_scale], dtype=torch.float32).prod().item()
    factors = (token_norms[:, None] * row_norms.float()).mul_(scale)
    return MulAdd(sums, factors, addend)
