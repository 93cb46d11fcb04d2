"""Recurrences a token at a time, as their papers state them. They work in the dtype of their fp32 inputs."""

import itertools

import torch
from torch.nn import functional


def _scan(step, state_shape, states, inputs, cu_seqlens):
    batch, tokens = inputs[0].shape[:2]
    ends = range(0, batch * tokens + 1, tokens) if cu_seqlens is None else cu_seqlens.tolist()
    heads = state_shape[0]
    rows = list(zip(*(x.flatten(0, 1).repeat_interleave(heads // x.shape[2], 1) for x in inputs), strict=True))
    results, finals = [], []
    for sequence, (start, end) in enumerate(itertools.pairwise(ends)):
        state = inputs[0].new_zeros(state_shape) if states is None else states[sequence]
        for row in rows[start:end]:
            result, state = step(state, *row)
            results.append(result)
        finals.append(state)
    return torch.stack(results).unflatten(0, (batch, tokens)), torch.stack(finals)


def gated_delta_rule(q, k, v, g, beta, scale, initial_state, cu_seqlens, use_qk_l2norm_in_kernel):
    def step(state, q, k, v, g, beta):
        state = state * g.exp()[:, None, None]
        update = beta[:, None] * (v - (state * k[..., None]).sum(1))
        state = state + k[..., None] * update[:, None]
        return (state * q[..., None]).sum(1) * scale, state

    inputs = [x.to(g.dtype) for x in (q, k, v, g, beta)]
    if use_qk_l2norm_in_kernel:
        inputs[:2] = [x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in inputs[:2]]
    o, final_state = _scan(step, (v.shape[2], k.shape[3], v.shape[3]), initial_state, inputs, cu_seqlens)
    return o.to(v.dtype), final_state


def selective_scan(x, dt, A, B, C, D, z, dt_bias, initial_states, cu_seqlens):
    def step(state, x, dt, B, C):
        state = state * (dt[:, None] * A.reshape(len(A), -1)).exp()[:, None] + (dt[:, None] * x)[..., None] * B[:, None]
        return (state * C[:, None]).sum(-1), state

    inputs = [each.to(A.dtype) for each in (x, dt, B, C)]
    if dt_bias is not None:
        inputs[1] = functional.softplus(inputs[1] + dt_bias)
    y, final_states = _scan(step, (*x.shape[2:], B.shape[3]), initial_states, inputs, cu_seqlens)
    if D is not None:
        y = y + D[:, None] * inputs[0]
    if z is not None:
        y = y * functional.silu(z.to(A.dtype))
    return y.to(x.dtype), final_states
