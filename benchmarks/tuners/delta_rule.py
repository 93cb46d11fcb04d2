"""The gated delta rule, a token at a time."""

import torch
from torch import Tensor


def unit_rows(tokens: int, heads: int, size: int, dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    return torch.nn.functional.normalize(torch.randn(1, tokens, heads, size, generator=generator), dim=-1).to(dtype)


def reference(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    q, k, v, g, beta = (each.float()[0] for each in (q, k, v, g, beta))
    state, rows = q.new_zeros(q.shape[1], q.shape[2], v.shape[2]), []
    for token in range(len(q)):
        state = state * g[token].exp()[:, None, None]
        update = (v[token, :, None] - k[token, :, None] @ state) * beta[token, :, None, None]
        state = state + k[token, :, :, None] * update
        rows.append((q[token, :, None] @ state)[:, 0] * q.shape[2] ** -0.5)
    return torch.stack(rows)[None]
