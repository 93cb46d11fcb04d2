"""Liger's RoPE, under the standard spec's argument names."""

from liger_kernel.transformers import functional
from torch import Tensor


def rotary(q: Tensor, k: Tensor, cos_sin_cache: Tensor, positions: Tensor, rotary_dim: int) -> None:
    """Liger overwrites q and k only in some layouts, and does not tell autograd. So it gets copies."""
    cos, sin = cos_sin_cache[positions].chunk(2, 1)
    by_heads = (heads.clone().transpose(0, 1)[None] for heads in (q, k))
    for heads, rotated in zip((q, k), functional.liger_rope(*by_heads, cos, sin, rotary_dim=rotary_dim), strict=True):
        heads.copy_(rotated[0].transpose(0, 1))
