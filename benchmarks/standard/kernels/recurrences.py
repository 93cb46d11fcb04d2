"""Recurrences in plain torch, a chunk at a time. The corpus plants faults in them."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

_CHUNK = 128
Step = Callable[..., tuple[Tensor, Tensor]]  # (state, a chunk of each input) -> (a chunk of the result, state)


def _scan(step: Step, states: Tensor, inputs: list[Tensor], cu_seqlens: Tensor | None) -> tuple[Tensor, Tensor]:
    """The inputs are [batch, tokens, heads, size]. A step gets [batch, heads, tokens, size], with every head."""
    heads = states.shape[1]
    # The backward pass of an `index_select` would add with atomics, and so vary.
    inputs = [x.float().unsqueeze(3).expand(-1, -1, -1, heads // x.shape[2], -1).flatten(2, 3) for x in inputs]
    starts = [states] if cu_seqlens is None else states.split(1)
    ends = [0, inputs[0].shape[1]] if cu_seqlens is None else cu_seqlens.tolist()
    results, finals = [], []
    for state, (start, end) in zip(starts, itertools.pairwise(ends), strict=True):
        for first in range(start, end, _CHUNK):
            result, state = step(state, *(x[:, first : min(first + _CHUNK, end)].transpose(1, 2) for x in inputs))
            results.append(result)
        finals.append(state)
    return torch.cat(results, 2).transpose(1, 2), torch.cat(finals)


def _decays(logs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From a chunk's start to each token, between each two tokens, and from each token to the chunk's end."""
    total = logs.cumsum(2)
    is_later = torch.ones(logs.shape[2], logs.shape[2], dtype=torch.bool, device=logs.device).triu(1)
    between = (total - total.mT).masked_fill(is_later, -math.inf).exp()
    return total.exp(), between, between[:, :, -1, :, None]


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float,
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    use_qk_l2norm_in_kernel: bool,
) -> tuple[Tensor, Tensor]:
    def step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        from_start, between, to_end = _decays(g)
        missing = beta * (v - from_start * (k @ state))
        updates = torch.linalg.solve_triangular(beta * (k @ k.mT) * between, missing, upper=False, unitriangular=True)
        o = from_start * (q @ state) + (q @ k.mT * between) @ updates
        return o * scale, from_start[:, :, -1:] * state + k.mT @ (to_end * updates)

    if use_qk_l2norm_in_kernel:
        q, k = (x / (x.square().sum(3, keepdim=True) + 1e-6).sqrt() for x in (q.float(), k.float()))
    if initial_state is None:
        sequences = len(q) if cu_seqlens is None else len(cu_seqlens) - 1
        initial_state = g.new_zeros(sequences, v.shape[2], k.shape[3], v.shape[3])
    o, final_state = _scan(step, initial_state, [q, k, v, g[..., None], beta[..., None]], cu_seqlens)
    return o.to(v.dtype), final_state


def selective_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    initial_states: Tensor | None,
    cu_seqlens: Tensor | None,
) -> tuple[Tensor, Tensor]:
    def step(state: Tensor, x: Tensor, dt: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
        from_start, between, to_end = _decays(dt * A[:, None, None])
        y = from_start * (C @ state.mT) + (C @ B.mT * between) @ (dt * x)
        return y, from_start[:, :, -1:] * state + (to_end * dt * x).mT @ B

    wide = x.float()
    if dt_bias is not None:
        dt = torch.nn.functional.softplus(dt + dt_bias)
    if initial_states is None:
        sequences = len(x) if cu_seqlens is None else len(cu_seqlens) - 1
        initial_states = A.new_zeros(sequences, *x.shape[2:], B.shape[3])
    y, final_states = _scan(step, initial_states, [wide, dt[..., None], B, C], cu_seqlens)
    if D is not None:
        y = y + D[:, None] * wide
    if z is not None:
        y = y * torch.nn.functional.silu(z.float())
    return y.to(x.dtype), final_states
