"""Mamba's selective scan. For each token of a sequence, a head's state S of [head_size, state_size] takes these steps:

    dt = softplus(dt + dt_bias), if there is a bias;    S = exp(dt A) S + dt outer(x, B);    y = (S C + D x) silu(z)

They are taken in chunks here, which is far quicker, and lets a kernel round the operands that a chunked one rounds.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .sequences import Chunks, decays, running_sums, with_rounded_gradient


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
    """A is [heads] as in Mamba-2, or [heads, state_size] as in Mamba-1."""
    dt = dt.float() if dt_bias is None else functional.softplus(dt + dt_bias)
    wide, heads = x.float(), len(A)
    underflow = _underflow(x, dt, A, B, C, cu_seqlens) if x.dtype == torch.float16 and A.dim() == 1 else 0
    chunks = Chunks(x, cu_seqlens, 64 if A.dim() == 1 else 16)
    tokens, dt, B, C = (chunks.cut(tensor, heads) for tensor in (wide, dt[..., None], B, C))
    inputs = tokens * dt
    from_start, between, to_end = decays(sums := running_sums(dt * A.view(heads, 1, 1, -1)))
    scores = C @ B.mT * between[..., 0] if A.dim() == 1 else (C.unsqueeze(-2) * B.unsqueeze(-3) * between).sum(-1)
    updates = (inputs.mT @ (B * to_end)).to(x.dtype)
    # A kernel may put dt into the other operand, with the decay of a chunk of any length. float16 loses what is small.
    weights = (B * (sums[:, :, -1:, -1:] - sums).exp() * dt).detach()
    lost = (tokens.mT @ (weights.to(x.dtype) - weights)).sum(2)

    states = [B.new_zeros(len(B), heads, x.shape[-1], B.shape[-1])]
    if initial_states is not None:
        states = [with_rounded_gradient(initial_states, x.dtype)]
    for update, kept in zip(updates.unbind(2), from_start[..., -1:, :].unbind(2), strict=True):
        states.append(states[-1] * kept + update)
    y = chunks.join(scores @ inputs + (C * from_start) @ torch.stack(states[:-1], 2).mT) + underflow
    y = y if D is None else y + wide * D[:, None]
    return y if z is None else y.to(x.dtype) * functional.silu(z.float()), states[-1] + lost


def _underflow(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, cu_seqlens: Tensor | None) -> Tensor:
    """Exactly 0. Under `auto`, what Mamba-2 loses of y by rounding each token's whole weight, in its chunks of 256."""
    chunks = Chunks(x, cu_seqlens, 256)
    tokens, dt, B, C = (chunks.cut(tensor.detach(), len(A)) for tensor in (x, dt[..., None], B, C))
    weights = C @ B.mT * decays(running_sums(dt * A.detach().view(-1, 1, 1, 1)))[1][..., 0] * dt.mT
    return chunks.join((weights.to(x.dtype) - weights) @ tokens)
