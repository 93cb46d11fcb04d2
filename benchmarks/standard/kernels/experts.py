"""A mixture of experts in plain torch, in the steps that a serving kernel takes. The corpus plants faults in it."""

import torch
from torch import Tensor

_CHUNK = 4096  # tokens
_BLOCK = 128
_FP8 = torch.finfo(torch.float8_e4m3fn).max


def fused_moe(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    w1_scale: Tensor | None,
    w2_scale: Tensor | None,
    expert_map: Tensor | None,
) -> Tensor:
    ids = topk_ids if expert_map is None else expert_map[topk_ids]
    y = hidden_states.new_empty(hidden_states.shape)
    for start in range(0, len(y), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        x, own, weights = hidden_states[chunk], ids[chunk], topk_weights[chunk]
        results = x.new_zeros(*own.shape, x.shape[1])
        for expert in own[own >= 0].unique().tolist():
            tokens, choices = (own == expert).nonzero().unbind(1)
            gate, up = _linear(x[tokens], w1, w1_scale, expert).to(x.dtype).float().chunk(2, 1)
            activated = (gate * gate.sigmoid() * up).to(x.dtype)
            weighted = _linear(activated, w2, w2_scale, expert) * weights[tokens, choices, None]
            results[tokens, choices] = weighted.to(x.dtype)
        y[chunk] = results.float().sum(1)
    return y


def _linear(x: Tensor, weights: Tensor, scales: Tensor | None, expert: int) -> Tensor:
    """With FP8 weights it quantizes x too, in groups."""
    matrix = weights[expert].float().contiguous()
    if scales is None:
        return x.float() @ matrix.T
    groups = x.float().unflatten(1, (-1, _BLOCK))
    steps = groups.abs().amax(2, keepdim=True).clamp(min=1e-10) / _FP8
    quantized: Tensor = ((groups / steps).to(torch.float8_e4m3fn).float() * steps).flatten(1)
    scale = scales[expert]
    blocks = matrix.view(len(scale), -1, scale.shape[1], matrix.shape[1] // scale.shape[1])
    return quantized @ (blocks * scale[:, None, :, None]).view_as(matrix).T
