"""Rotary position embedding in plain torch. The corpus plants faults in it."""

from torch import Tensor


def rotary(q: Tensor, k: Tensor, cos_sin_cache: Tensor, positions: Tensor, interleaved: bool) -> None:
    half = cos_sin_cache.shape[1] // 2
    rows = cos_sin_cache[positions.long()].float()[:, None]
    cos, sin = rows[..., :half], rows[..., half:]
    for heads in (q, k):
        if interleaved:
            first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
        else:
            first, second = slice(0, half), slice(half, 2 * half)
        x, y = heads[..., first].float(), heads[..., second].float()
        heads[..., first], heads[..., second] = x * cos - y * sin, x * sin + y * cos
