"""torch's attention kernels, under the standard specs' argument names."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, backend: str) -> Tensor:
    is_grouped = q.shape[1] != k.shape[1]
    with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=is_grouped)


def masked(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    window: int | None,
    window_right: int | None,
    shift: int,
    scale: float,
) -> Tensor:
    mask, right = None, 0 if causal else window_right
    if right is not None or window is not None:
        mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device)
        mask = mask if right is None else mask.tril(shift + right)
        mask = mask if window is None else mask.triu(shift - window + 1)
    return functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)


def flash(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int | None, window_right: int | None, scale: float
) -> tuple[Tensor, Tensor]:
    """The operator behind SDPA's flash back end. Unlike SDPA, it takes a window and gives the log-sum-exp."""
    left, right = -1 if window is None else window - 1, 0 if causal else -1 if window_right is None else window_right
    sides = {} if window is None and window_right is None else {"window_size_left": left, "window_size_right": right}
    tensors, lengths = (tensor.transpose(1, 2) for tensor in (q, k, v)), (q.shape[2], k.shape[2])
    y, lse, *_ = torch.ops.aten._flash_attention_forward(
        *tensors, None, None, *lengths, 0.0, causal, False, scale=scale, **sides
    )
    return y.transpose(1, 2), lse


def flash_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
    scale: float,
) -> Tensor:
    y: Tensor = torch.ops.aten._flash_attention_forward(
        q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, 0.0, causal, False, scale=scale
    )[0]
    return y


def flex(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    window: int | None,
    window_right: int | None,
    shift: int,
    scale: float,
    softcap: float | None,
    alibi_slopes: Tensor | None,
    sinks: Tensor | None,
) -> Any:
    right = 0 if causal else window_right

    def score_mod(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        distance = query + shift - key
        if softcap is not None:
            score = softcap * torch.tanh(score / softcap)
        if alibi_slopes is not None:
            score = score - alibi_slopes[head] * distance.abs()
        if right is not None:
            score = torch.where(distance >= -right, score, -math.inf)
        return score if window is None else torch.where(distance < window, score, -math.inf)

    y, lse = _compiled_flex()(q, k, v, score_mod, scale)
    if sinks is not None:  # the keys' share of the weight
        y = (y * (lse - sinks[:, None]).sigmoid()[..., None]).to(y.dtype)
    return y, lse


@functools.cache
def _compiled_flex() -> Any:
    from torch.nn.attention.flex_attention import AuxRequest, flex_attention  # slow to import

    def attend(q: Tensor, k: Tensor, v: Tensor, score_mod: Any, scale: float) -> Any:
        y, extras = flex_attention(q, k, v, score_mod, scale=scale, enable_gqa=True, return_aux=AuxRequest(lse=True))
        return y, extras.lse

    return torch.compile(attend, fullgraph=True, dynamic=False)
