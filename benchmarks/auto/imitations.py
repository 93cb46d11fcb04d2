"""Arithmetic that hardware and tuned kernels do, imitated in torch so that it is the same on every device."""

import functools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def one_by_one(terms: Tensor) -> Tensor:
    """A sum along the last dimension, in one fp32 accumulator."""
    return torch.as_tensor(np.cumsum(terms.float().cpu().numpy(), -1, dtype=np.float32)[..., -1]).to(terms.device)


def _cut(values: Tensor, largest: Tensor, bits: int) -> Tensor:
    unit = (largest.frexp().exponent - bits).double().exp2()
    return (values / unit).trunc() * unit


def tensor_cores(a: Tensor, b: Tensor, bits: int = 24, spare_bits: int = 2, block: int = 16) -> Tensor:
    """Each block's products are cut toward zero, a few bits below the accumulator's last, and then their sum is."""
    total = a.new_zeros(len(a), b.shape[1], 1, dtype=torch.float64)
    for x, y in zip(a.double().split(block, 1), b.double().split(block), strict=True):
        terms = torch.cat([total, x[:, None] * y.T], -1)
        total = _cut(terms, terms.abs().amax(-1, keepdim=True), bits + spare_bits).sum(-1, keepdim=True)
        total = _cut(total, total, bits)
    return total[..., 0].float()


def split_product(a: Tensor, b: Tensor, parts: int = 8) -> Tensor:
    """Split-K, with each part stored in the operands' dtype."""
    stored = [(x.float() @ y.float()).to(a.dtype) for x, y in zip(a.chunk(parts, 1), b.chunk(parts), strict=True)]
    return torch.stack(stored).float().sum(0).to(a.dtype)


def stored_product(a: Tensor, b: Tensor, block: int) -> Tensor:
    """The sum so far is stored in the operands' dtype after each block."""
    parts = (x.float() @ y.float() for x, y in zip(a.split(block, 1), b.split(block), strict=True))
    return functools.reduce(lambda total, part: (total + part).to(a.dtype), parts, a.new_zeros(()))


def stored_convolution(x: Tensor, weight: Tensor, channels: int) -> Tensor:
    """The sum so far is stored in the tensors' dtype after each tap of so many channels."""
    by_tap = functional.unfold(x.float(), weight.shape[2:])[0].unflatten(0, (x.shape[1], -1)).transpose(0, 1)
    total = stored_product(weight.flatten(2).mT.flatten(1), by_tap.flatten(0, 1).to(x.dtype), channels)
    return total.view(1, len(weight), x.shape[2] - weight.shape[2] + 1, -1)


def fast_exp(x: Tensor) -> Tensor:
    return (x * math.log2(math.e)).exp2()


def to_bits(x: Tensor, bits: int) -> Tensor:
    fraction, exponent = x.frexp()
    return torch.ldexp((fraction * 2**bits).round() / 2**bits, exponent)


def recurrence(decay: Tensor, x: Tensor) -> Tensor:
    states = [torch.zeros_like(x[:, 0])]
    for t in range(x.shape[1]):
        states.append(decay[:, t].exp() * states[-1] + x[:, t])
    return torch.stack(states[1:], 1)


def chunked_scan(decay: Tensor, x: Tensor) -> Tensor:
    """The same, in chunks of 64."""
    chunks = [torch.zeros_like(x[:, :1])]
    for total, part in zip((each.cumsum(1) for each in decay.split(64, 1)), x.split(64, 1), strict=True):
        weights = (total[:, :, None] - total[:, None]).tril().exp().tril()
        chunks.append((weights @ part[..., None])[..., 0] + total.exp() * chunks[-1][:, -1:])
    return torch.cat(chunks[1:], 1)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
    """The outputs, and below them the last state."""
    state, outputs = torch.zeros(k.shape[1], v.shape[1], device=q.device), []
    for t in range(len(q)):
        state = state * decay[t].exp()
        update = (v[t] - (state * k[t, :, None]).sum(0)) * beta[t]
        state = state + k[t, :, None] * update
        outputs.append((state * q[t, :, None]).sum(0))
    return torch.cat([torch.stack(outputs), state])


def chunked_delta_rule(q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
    """The same in chunks of 64, whose products take bfloat16 operands."""

    def product(a: Tensor, b: Tensor) -> Tensor:
        return a.bfloat16().float() @ b.bfloat16().float()

    state, outputs, one = torch.zeros(k.shape[1], v.shape[1], device=q.device), [], torch.eye(64, device=q.device)
    for qs, ks, vs, decays, betas in zip(*(x.float().split(64) for x in (q, k, v, decay, beta)), strict=True):
        total = decays.cumsum(0)
        fade = (total - total.T).tril().exp().tril()
        inverse = torch.linalg.solve_triangular(one + (betas * (ks @ ks.T) * fade).tril(-1), one, upper=False)
        updates = product(inverse, betas * vs) - product(product(inverse, betas * ks * total.exp()), state)
        outputs.append(product(qs, state) * total.exp() + product(qs @ ks.T * fade, updates))
        state = state * total[-1].exp() + product(ks.T, updates * (total[-1] - total).exp())
    return torch.cat([*outputs, state])
