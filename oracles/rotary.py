"""Rotary position embedding. By its token's position, a pair (x, y) becomes (x cos - y sin, y cos + x sin)."""

import torch
from torch import Tensor


def rotary(q: Tensor, k: Tensor, cos_sin_cache: Tensor, positions: Tensor, interleaved: bool) -> tuple[Tensor, Tensor]:
    cos, sin = cos_sin_cache[positions, None].float().chunk(2, -1)
    return _rotated(q, cos, sin, interleaved), _rotated(k, cos, sin, interleaved)


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    turning, resting = heads.float().tensor_split([2 * cos.shape[-1]], -1)
    pair_shape, along = ((-1, 2), -1) if interleaved else ((2, -1), -2)
    x, y = turning.unflatten(-1, pair_shape).unbind(along)
    return torch.cat([torch.stack([x * cos - y * sin, y * cos + x * sin], along).flatten(-2), resting], -1)


def cache(_angles: Tensor, max_position: int, cache_dtype: torch.dtype) -> Tensor:
    """Each position multiplies the angles. The length of 1.25 is a factor such as YaRN's, which a kernel must keep."""
    angles = torch.arange(max_position, device=_angles.device)[:, None] * _angles.double()
    return (1.25 * torch.cat([angles.cos(), angles.sin()], -1)).to(cache_dtype)
