"""Dropouts, right and wrong."""

import torch

import kernelgate


def oracle(x, p):
    return kernelgate.OneOf(x.float() / (1 - p), torch.zeros_like(x), rates=(1 - p, p))


def without_rates(x, p):
    return kernelgate.OneOf(*oracle(x, p).candidates)


def _keep(shape, p, seed):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) >= p


def _apply(x, keep, p):
    return torch.where(keep, x.float() / (1 - p), 0).to(x.dtype)


def right(x, p, seed):
    return _apply(x, _keep(x.shape, p, seed), p)


def multiplies(x, p, seed):
    return (x.float() * _keep(x.shape, p, seed) * (1 / (1 - p))).to(x.dtype)


def torchs(x, p):
    return torch.nn.functional.dropout(x.contiguous().float(), p).to(x.dtype)


def wrong_rate(x, p, seed):
    return _apply(x, _keep(x.shape, 1.1 * p, seed), p)


def drops_nothing(x, p, seed):
    return _apply(x, _keep(x.shape, 0, seed), p)


def does_not_rescale(x, p, seed):
    return _apply(x, _keep(x.shape, p, seed), 0)


def repeats_across_rows(x, p, seed):
    return _apply(x, _keep(x.shape[1:], p, seed), p)


def repeats_across_blocks(x, p, seed):
    return _apply(x, _keep(1024, p, seed)[torch.arange(x.numel()) % 1024].view(x.shape), p)


def shares_a_draw_between_neighbours(x, p, seed):
    return _apply(x, _keep(x.numel(), p, seed)[torch.arange(x.numel()) // 2].view(x.shape), p)


def keeps_the_last_column(x, p, seed):
    return _apply(x, _keep(x.shape, p, seed) | (torch.arange(x.shape[1]) == x.shape[1] - 1), p)


def ignores_its_seed(x, p, seed):
    return right(x, p, 0)


def _with_gradient_of(y, other):
    return y.detach() + (other - other.detach())


def backward_with_another_mask(x, p, seed):
    return _with_gradient_of(right(x, p, seed), right(x, p, seed + 1))


def backward_with_a_fixed_seed(x, p, seed):
    return _with_gradient_of(right(x, p, seed), right(x, p, 1))


def backward_without_a_mask(x, p, seed):
    return _with_gradient_of(right(x, p, seed), x / (1 - p))


def fused_oracle(x, w, residual, p):
    return kernelgate.OneOf(residual.float() + x.float() @ w.float() / (1 - p), residual, rates=(1 - p, p))


def fused(x, w, residual, p, seed):
    product = (x.float().flip(1) @ w.float().flip(0)) * (1 / (1 - p))
    return (residual.float() + product * _keep(residual.shape, p, seed)).to(x.dtype)


def fused_with_its_own_generator(x, w, residual, p):
    return fused(x, w, residual, p, int(torch.randint(2**31, ())))


def fused_with_another_mask(x, w, residual, p, seed):
    return _with_gradient_of(fused(x, w, residual, p, seed), fused(x, w, residual, p, seed + 1))
