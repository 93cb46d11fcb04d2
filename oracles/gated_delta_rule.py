"""The gated delta rule. For each token of a sequence, a head's state S of [key_size, value_size] takes these steps:

    S = exp(g) S;    S = S + beta outer(k, v - k S);    o = scale q S

They are taken in chunks here, which is far quicker, and lets a kernel round the operands that a chunked one rounds.
"""

import torch
from torch import Tensor

from .sequences import Chunks, decays, running_sums, with_rounded_gradient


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
    if use_qk_l2norm_in_kernel:
        q, k = _normalized(q), _normalized(k)
    chunks, heads, dtype = Chunks(v, cu_seqlens, 64), v.shape[2], v.dtype
    q, k, v, g, beta = (chunks.cut(x, heads) for x in (q, k, v, g[..., None], beta[..., None]))
    from_start, between, to_end = decays(with_rounded_gradient(running_sums(g), dtype))
    # Each token's update depends on those before it. This solves for all of a chunk's at once.
    solution = _inverse((beta * k) @ k.mT * between[..., 0])
    parts = (solution @ (beta * v), solution @ (beta * from_start * k), k * to_end, from_start[..., -1:, :])

    state = q.new_zeros(len(q), heads, k.shape[-1], v.shape[-1])
    if initial_state is not None:
        state = with_rounded_gradient(initial_state, dtype)
    states, updates = [], []
    for values, queries, keys, kept in zip(*(part.unbind(2) for part in parts), strict=True):
        states.append(state)
        updates.append(values - queries @ state)
        state = state * kept + (keys.mT @ updates[-1]).to(dtype)
    o = (q * from_start) @ torch.stack(states, 2) + (q @ k.mT * between[..., 0]) @ torch.stack(updates, 2)
    return chunks.join(o * scale), state


def _normalized(x: Tensor) -> Tensor:
    wide = x.float()
    return (wide * (wide.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def _inverse(matrix: Tensor) -> Tensor:
    """Of the identity plus what lies below the diagonal. Blocks on the diagonal are merged in pairs."""
    order = torch.arange(matrix.shape[-1], device=matrix.device)
    inverse = (order[:, None] == order).to(matrix.dtype)
    for level in range(max(len(order) - 1, 1).bit_length()):
        block = order >> level
        joins_a_pair = (block[:, None] == block + 1) & (block % 2 == 0)
        inverse = inverse - inverse @ matrix.masked_fill(~joins_a_pair, 0) @ inverse
    return inverse
