"""Rotary position embedding: each adjacent pair (x, y) becomes (x c - y s, x s + y c), in fp32."""

import torch
from torch import Tensor

from kernelgate import MulAdd, OneOf


def _rotated(heads: Tensor, freqs_cis: Tensor) -> OneOf:
    """Either product may be contracted into the sum, or neither."""
    c, s = (part.repeat_interleave(2, dim=1)[:, None] for part in (freqs_cis.real, freqs_cis.imag))
    turned = torch.stack([-heads[..., 1::2], heads[..., 0::2]], dim=-1).flatten(-2)
    return OneOf(MulAdd(heads, c, turned * s), MulAdd(turned, s, heads * c))


def reference(q: Tensor, k: Tensor, freqs_cis: Tensor) -> tuple[OneOf, OneOf]:
    return _rotated(q, freqs_cis), _rotated(k, freqs_cis)


def unit_circle(angles: Tensor) -> Tensor:
    return torch.polar(torch.ones_like(angles), angles)


def prepare(freqs_cis: Tensor) -> tuple[Tensor, Tensor]:
    """For a kernel that brings no prepare step of its own."""
    cache = torch.view_as_real(freqs_cis).transpose(1, 2).flatten(1).clone()
    return cache, torch.arange(len(cache), device=cache.device)


def choose_q(own_q: Tensor | None, qkv: Tensor, q_heads: int) -> Tensor:
    return qkv[:, :q_heads] if own_q is None else own_q


def choose_k(own_k: Tensor | None, qkv: Tensor, q_heads: int, k_heads: int) -> Tensor:
    return qkv[:, q_heads : q_heads + k_heads] if own_k is None else own_k
