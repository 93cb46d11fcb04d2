"""Attention that rounds where fused kernels do, and several ways to write its formula."""

import math

import torch

_LOG2_E = math.log2(math.e)


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, v, mean_factor):
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        y = (weights.to(q.dtype).float() @ v.float() / weights.sum(-1, keepdim=True)).to(q.dtype)
        context.save_for_backward(q, k, v, y, scores.logsumexp(-1, keepdim=True))
        context.mean_factor = mean_factor
        return y

    @staticmethod
    def backward(context, dy):
        dtype, scale = dy.dtype, dy.shape[-1] ** -0.5
        q, k, v, y, lse, dy = (each.float() for each in (*context.saved_tensors, dy))
        weights = (q @ k.mT * (scale * _LOG2_E) - lse * _LOG2_E).exp2()
        mean = (dy * y).sum(-1, keepdim=True) * context.mean_factor
        of_scores = (weights * (dy @ v.mT - mean)).to(dtype).float()
        gradients = of_scores @ k * scale, of_scores.mT @ q * scale, weights.to(dtype).float().mT @ dy
        return *(each.to(dtype) for each in gradients), None


def kernel(q, k, v, mean_factor=1.0):
    return Fused.apply(q, k, v, mean_factor)


def _scores(q, k):
    return q @ k.mT * q.shape[-1] ** -0.5


def with_softmax(q, k, v):
    return _scores(q, k).softmax(-1) @ v


def with_torch(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def with_logsumexp(q, k, v):
    scores = _scores(q.float(), k.float())
    return (scores - scores.logsumexp(-1, keepdim=True)).exp() @ v.float()


def with_a_late_division(q, k, v):
    weights = (_scores(q, k) - _scores(q, k).amax(-1, keepdim=True).detach()).exp()
    return weights @ v / weights.sum(-1, keepdim=True)


def with_einsum(q, k, v):
    weights = (torch.einsum("hqd,hkd->qhk", q, k) * q.shape[-1] ** -0.5).softmax(-1)
    return torch.einsum("hkd,qhk->hqd", v, weights)
