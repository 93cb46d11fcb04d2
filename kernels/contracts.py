"""Argument checks, which the toolchains' wrappers of an operation share."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def dense(name: str, tensor: Tensor, dtypes: Collection[torch.dtype], shape: Sequence[int | None]) -> Tensor:
    """The tensor, contiguous, once its dtype and shape are known to be right. None allows any size."""
    if tensor.dtype not in dtypes:
        raise ValueError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.dim() != len(shape) or any(size not in (None, n) for size, n in zip(shape, tensor.shape, strict=True)):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape [{wanted}], not {list(tensor.shape)}")
    return tensor.contiguous()


def patchify_tensors(
    image: Tensor, scale: Tensor, bias: Tensor, patch: int, padded_height: int, padded_width: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The image, scale and bias, dense, and the output to fill."""
    image = dense("image", image, [torch.float32], [None] * 4)
    batch, channels, height, width = image.shape
    require(patch > 0 and padded_height % patch == 0 == padded_width % patch, "padded sizes must be whole patches")
    require(padded_height >= height and padded_width >= width, "padded sizes must be no smaller than the image")
    return (
        image,
        dense("image_scale", scale, [torch.float32], [1, channels, 1, 1]),
        dense("image_bias", bias, [torch.float32], [1, channels, 1, 1]),
        image.new_empty(batch, (padded_height // patch) * (padded_width // patch), channels, patch, patch),
    )


def prepare_fused_qk_complex_rope_inplace(freqs_cis: Tensor) -> tuple[Tensor, Tensor]:
    """A cache with each token's cosines and then its sines, and each token's row in it."""
    freqs_cis = dense("freqs_cis", freqs_cis, [torch.complex64], [None, None])
    return torch.cat([freqs_cis.real, freqs_cis.imag], dim=1), torch.arange(len(freqs_cis), device=freqs_cis.device)


def rope_tables(q: Tensor, k: Tensor, prepared: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The cache and the positions, dense, once q and k are known to suit them."""
    require(q.dim() == k.dim() == 3 and q.shape[::2] == k.shape[::2], "q and k must be [T, Hq, D] and [T, Hk, D]")
    require(q.dtype == k.dtype and q.dtype in FLOATS, "q and k must both be float32, float16 or bfloat16")
    require(q.shape[2] % 2 == 0, f"the head size must be even, not {q.shape[2]}")
    require(all(t.stride(2) == 1 for t in (q, k) if t.numel()), "each head of q and k must be contiguous")
    cache = dense("the cache", prepared[0], [torch.float32], [None, q.shape[2]])
    return cache, dense("the positions", prepared[1], [torch.int64], [len(q)])


def nvfp4_tensors(x: Tensor, global_scale: float | None, swizzled: bool) -> tuple[Tensor, Tensor, Tensor]:
    """x, dense, and the codes and scales to fill."""
    x = dense("x", x, [torch.bfloat16], [None, None])
    rows, columns = x.shape
    require(columns % 16 == 0, f"the number of columns must be a multiple of 16, not {columns}")
    require(
        global_scale is None or 0 < global_scale < float("inf"), "global_scale must be positive and finite, or None"
    )
    shape = (cdiv(rows, 128) * 128, cdiv(columns, 64) * 4) if swizzled else (rows, columns // 16)
    return x, x.new_empty(rows, columns // 2, dtype=torch.uint8), x.new_empty(shape, dtype=torch.float8_e4m3fn)
