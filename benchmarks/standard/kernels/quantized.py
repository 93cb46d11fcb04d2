"""Quantizing, 4-bit weights and cache writes, in plain torch. The corpus plants faults in them."""

import torch
from torch import Tensor

_TILE = 128  # along k


def fp8_quantize(
    x: Tensor,
    scale: Tensor | None,
    weight: Tensor | None,
    residual: Tensor | None,
    up: Tensor | None,
    eps: float,
    scaling: str,
    group_size: int,
    use_ue8m0: bool,
    quant_dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """It stays in fp32 until the codes, and multiplies by the scale's reciprocal."""
    values = total = x.float() if residual is None else x.float() + residual
    if weight is not None:
        values = total * (total.square().mean(1, keepdim=True) + eps).rsqrt() * weight
    if up is not None:
        values = torch.nn.functional.silu(values) * up
    limits = torch.finfo(quant_dtype) if quant_dtype.is_floating_point else torch.iinfo(quant_dtype)
    groups = values.unflatten(1, (-1, group_size))
    if scale is None:
        greatest = groups.abs().amax(2)
        greatest = greatest.amax(0, keepdim=True) if scaling == "tensor" else greatest
        scale = greatest.clamp(min=1e-10) / limits.max
        scale = scale.log2().ceil().exp2() if use_ue8m0 else scale
    q = (groups * (1 / scale[..., None])).flatten(1).clamp(limits.min, limits.max)
    return (q if quant_dtype.is_floating_point else q.round()).to(quant_dtype), scale.clone(), total.to(x.dtype)


def w4a16_gemm(
    a: Tensor,
    qweight: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    bias: Tensor | None,
    g_idx: Tensor | None,
    group_size: int,
) -> Tensor:
    """It rounds each weight to 16 bits, as tensor cores need."""
    rows = torch.arange(a.shape[1], device=a.device)
    codes = (qweight[rows // 8] >> (rows[:, None] % 8 * 4).int()) & 15
    groups = rows // group_size if g_idx is None else g_idx
    weights = (codes - (8 if zeros is None else zeros[groups])).to(a.dtype) * scales[groups]
    total = a.new_zeros(len(a), qweight.shape[1], dtype=torch.float32)
    for left, right in zip(a.split(_TILE, 1), weights.split(_TILE), strict=True):
        total += left.float() @ right.float()
    return (total if bias is None else total + bias).to(a.dtype)


def kv_cache_write(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> None:
    """It computes each token's offset from the cache's strides, as a device kernel does."""
    tokens = (slot_mapping >= 0).nonzero()[:, 0]
    slots = slot_mapping[tokens].long()
    for cache, new, scale in ((key_cache, key, k_scale), (value_cache, value, v_scale)):
        if scale is not None:
            largest = torch.finfo(cache.dtype).max
            new = (new.float() * (1 / scale[:, None])).clamp(-largest, largest).to(cache.dtype)
        pages, page_size = cache.shape[:2]
        offsets = slots // page_size * cache.stride(0) + slots % page_size * cache.stride(1)
        reach = (pages - 1) * cache.stride(0) + (page_size - 1) * cache.stride(1) + 1
        cache.as_strided((reach, *cache.shape[2:]), (1, *cache.stride()[2:]))[offsets] = new[tokens]
