"""Formulas, each in several equal spellings, with kernels that are right and kernels that are not."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from tests.kernels import fused_attention
from torch.nn import functional


class Family(NamedTuple):
    shapes: list[tuple[int, ...]]  # of the inputs
    spellings: dict[str, Callable]
    right: dict[str, Callable]
    faulty: dict[str, Callable]


def fused(formula):
    """A kernel that works in fp32 and rounds once."""
    return lambda *args: formula(*(x.float() for x in args)).to(args[0].dtype)


def rounded(x, dtype=torch.bfloat16):
    return x + (x.to(dtype).float() - x).detach()


def mean(x):
    return x.mean(-1, keepdim=True)


def total(x):
    return x.sum(-1, keepdim=True)


ROW_DOTS = {
    "sum": lambda a, b: (a * b).sum(-1),
    "mean": lambda a, b: (a * b).mean(-1) * a.shape[-1],
    "einsum": lambda a, b: torch.einsum("ij,ij->i", a, b),
    "einsum, transposed": lambda a, b: torch.einsum("...j, j... -> ...", [a, b.T]),
    "vecdot": torch.linalg.vecdot,
    "matmul": lambda a, b: (a[:, None] @ b[..., None])[:, 0, 0],
    "bmm": lambda a, b: torch.bmm(a.view(len(a), 1, -1), b.unsqueeze(1).mT).flatten(),
    "dot": lambda a, b: torch.stack([x.dot(y) for x, y in zip(a, b, strict=True)]),
    "vectors": lambda a, b: torch.stack([x @ y for x, y in zip(a, b, strict=True)]),
}
ROW_DOT = Family(
    [(32, 96), (32, 96)],
    {name: lambda a, b, dot=dot: dot(a.float() * 1.1, b.float()) for name, dot in ROW_DOTS.items()},
    {"fused": fused(lambda a, b: (a * b).flip(-1).sum(-1) * 1.1)},
    {
        "a rounded factor": fused(lambda a, b: (rounded(a * 1.1) * b).sum(-1)),
        "rounded products": fused(lambda a, b: rounded(a * 1.1 * b).sum(-1)),
    },
)

SQUARES = {
    "square": lambda d: mean(d.square()),
    "pow": lambda d: total(d.pow(2)) / d.shape[-1],
    "product": lambda d: (d * d).mean(-1)[:, None],
    "abs": lambda d: mean(d.abs() ** 2),
    "norm": lambda d: d.norm(dim=-1, keepdim=True) ** 2 / d.shape[-1],
    "einsum": lambda d: torch.einsum("ij,ij->i", d, d)[:, None] / d.shape[-1],
    "bmm": lambda d: (d[:, None] @ d[..., None])[:, 0] / d.shape[-1],
}
SCALINGS = {
    "rsqrt": lambda x, v: x * v.rsqrt(),
    "sqrt": lambda x, v: x / v.sqrt(),
    "power": lambda x, v: x * v**-0.5,
}


def rms_norm(x, w, square=SQUARES["square"], scaled=SCALINGS["rsqrt"]):
    return scaled(x, square(x) + 1e-5) * w


RMS_NORM = Family(
    [(32, 96), (96,)],
    {name: fused(functools.partial(rms_norm, square=square)) for name, square in SQUARES.items()}
    | {name: fused(functools.partial(rms_norm, scaled=scaled)) for name, scaled in SCALINGS.items()}
    | {"torch": lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5)},
    {"fused": fused(rms_norm)},
    {"rounded squares": fused(functools.partial(rms_norm, square=lambda x: mean(rounded(x * x))))},
)

MEANS = {
    "sum over n": lambda x: total(x) / x.shape[-1],
    "sum times 1/n": lambda x: x.sum(-1)[:, None] * (1 / x.shape[-1]),
    "unsqueezed": lambda x: x.mean(1).unsqueeze(1).expand_as(x),
    "var_mean": lambda x: torch.var_mean(x, -1, keepdim=True)[1],
}


def layer_norm(x, w, centre=mean, **how):
    return rms_norm(x - centre(x), w, **how) + 1


def with_variance(variance):
    return fused(lambda x, w: (x - mean(x)) * (variance(x) + 1e-5).rsqrt() * w + 1)


def with_a_fixed_mean(x, w):
    """It adds one by one, and takes the variance's gradient without the mean's."""
    fixed = functools.reduce(torch.add, x.detach().unbind(-1))[:, None] / x.shape[-1]
    centre = fixed + (mean(x) - mean(x).detach())
    return (x - centre) * (mean((x - fixed).square()) + 1e-5).rsqrt() * w + 1


LAYER_NORM = Family(
    [(32, 96), (96,)],
    {name: fused(functools.partial(layer_norm, square=square)) for name, square in SQUARES.items()}
    | {name: fused(functools.partial(layer_norm, centre=centre)) for name, centre in MEANS.items()}
    | {
        "centred twice": with_variance(lambda x: mean((x - mean(x)) * (x - mean(x)))),
        "reversed": with_variance(lambda x: mean((mean(x) - x) ** 2)),
        "var": with_variance(lambda x: x.var(-1, correction=0, keepdim=True)),
        "std": with_variance(lambda x: x.std(-1, correction=0, keepdim=True) ** 2),
        "layer_norm": lambda x, w: functional.layer_norm(x, w.shape, w, torch.ones_like(w)),
        "group_norm": lambda x, w: functional.group_norm(x, 1, w, torch.ones_like(w)),
        "instance_norm": lambda x, w: functional.instance_norm(x[None])[0] * w + 1,
    },
    {
        "a fixed mean": fused(with_a_fixed_mean),
        "torch": fused(lambda x, w: functional.layer_norm(x, w.shape, w, torch.ones_like(w))),
    },
    {
        "n - 1": with_variance(lambda x: x.var(-1, keepdim=True)),
        "no gradient of the mean": fused(functools.partial(layer_norm, centre=lambda x: mean(x).detach())),
    },
)


def exponentials(x):
    return (x - x.amax(-1, keepdim=True)).exp()


SOFTMAXES = {
    "softmax": lambda x: x.softmax(-1),
    "exp over sum": lambda x: (e := exponentials(x)) / total(e),
    "a reciprocal": lambda x: total(e := exponentials(x)).reciprocal() * e,
    "exp2": lambda x: (e := ((x - x.amax(-1, keepdim=True).detach()) * math.log2(math.e)).exp2()) / total(e),
    "logsumexp": lambda x: (x - x.logsumexp(-1, keepdim=True)).exp(),
    "log_softmax": lambda x: x.log_softmax(-1).exp(),
}


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(context, x, mean_factor):
        context.y, context.mean_factor = x.softmax(-1), mean_factor
        return context.y.clone()

    @staticmethod
    def backward(context, dy):
        return context.y * (dy - total(context.y * dy) * context.mean_factor), None


SOFTMAX = Family(
    [(32, 96)],
    {name: fused(spelling) for name, spelling in SOFTMAXES.items()},
    {"torch": fused(SOFTMAXES["softmax"])},
    {"a mean 10% off": fused(lambda x: Softmax.apply(x, 1.1))},
)


def scores(q, k):
    return q @ k.mT * q.shape[-1] ** -0.5


ATTENTION = Family(
    [(2, 40, 32), (2, 6, 32), (2, 6, 32)],
    {name: lambda q, k, v, f=f: f(scores(q, k)) @ v for name, f in SOFTMAXES.items()}
    | {
        "torch": functional.scaled_dot_product_attention,
        "a late division": lambda q, k, v: (e := exponentials(scores(q, k))) @ v / total(e),
        "einsum": fused_attention.with_einsum,
        "broadcast scores": lambda q, k, v: ((q[:, :, None] * k[:, None]).sum(-1) * 32**-0.5).softmax(-1) @ v,
    },
    {"fused": fused_attention.kernel},
    {"a mean 3% off": functools.partial(fused_attention.kernel, mean_factor=1.03)},
)

FAMILIES = {
    "row dot": ROW_DOT,
    "rms_norm": RMS_NORM,
    "layer_norm": LAYER_NORM,
    "softmax": SOFTMAX,
    "attention": ATTENTION,
}
