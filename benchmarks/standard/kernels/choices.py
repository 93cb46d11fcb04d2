"""Routing, sampling and microscaling, in plain torch. The corpus plants faults in them."""

import math

import torch
from torch import Tensor

_FP8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
_TOP_EXPONENTS = {"e4m3": 8, "e5m2": 15, "e2m1": 2}


def topk_routing(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """One expert at a time. Of tied ones it takes the first, where torch may take any."""
    left = chances = logits.float().softmax(1)
    chosen = []
    for _ in range(k):
        chosen.append(best := left.argmax(1, keepdim=True))
        left = left.scatter(1, best, -1)
    indices = torch.cat(chosen, 1).flip(1)
    weights = chances.gather(1, indices)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, indices.int()


def sampling(logits: Tensor, k: int, p: float, seed: int) -> Tensor:
    """It keeps every token that ties with the k-th."""
    ordered, tokens = logits.float().sort(descending=True)
    chances = ordered.masked_fill(ordered < ordered[:, k - 1 : k], -math.inf).softmax(1)
    if p < 1:
        chances = chances * (chances.cumsum(1) - chances < p)
    totals = chances.cumsum(1)
    uniform = torch.rand(len(logits), 1, generator=torch.Generator().manual_seed(seed)).to(logits.device)
    rank = (totals < (1 - uniform) * totals[:, -1:]).sum(1, keepdim=True)
    return tokens.gather(1, rank)[:, 0]


def mx_quantize(x: Tensor, format: str) -> tuple[Tensor, Tensor]:
    blocks = x.float().reshape(len(x), x.shape[1] // 32, 32)
    scales = ((blocks.abs().amax(2).view(torch.int32) >> 23) - _TOP_EXPONENTS[format]).clamp(min=0)
    scaled = (blocks.double() * 2.0 ** (127 - scales[..., None]).double()).float().flatten(1)
    if format in _FP8:
        largest = torch.finfo(_FP8[format]).max
        return scaled.clamp(-largest, largest).to(_FP8[format]).view(torch.uint8), scales.byte()
    size = scaled.abs()
    above = [size > 0.25, size >= 0.75, size > 1.25, size >= 1.75, size > 2.5, size >= 3.5, size > 5]
    codes = torch.stack(above).sum(0) + 8 * (scaled < 0)
    return (codes[:, 0::2] + 16 * codes[:, 1::2]).byte(), scales.byte()
