"""Properties of `auto` over seeded random programs of torch's operators."""

import random

import pytest
import torch
from tests.tolerance.test_auto import BF16, FP8, FP16, FP32, passes
from torch.nn import functional

from kernelgate import check

# Each takes the value so far and a second input of its shape, and keeps that shape.
STEPS = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y[0],
    "multiply": lambda x, y: x * y,
    "weight": lambda x, y: x * y[0],
    "affine": lambda x, y: x * 1.1 - 3,
    "divide": lambda x, y: x / (y.abs() + 0.3),
    "square": lambda x, y: x.square(),
    "root": lambda x, y: (x.abs() + 0.01).sqrt(),
    "power": lambda x, y: (x.abs() + 1) ** -0.7,
    "lerp": lambda x, y: torch.lerp(x, y, 0.3),
    "exp": lambda x, y: (-x.abs()).exp(),
    "expm1": lambda x, y: x.clamp(max=3).expm1(),
    "log1p": lambda x, y: x.abs().log1p(),
    "sin": lambda x, y: x.sin(),
    "erf": lambda x, y: x.erf(),
    "tanh": lambda x, y: x.tanh(),
    "sigmoid": lambda x, y: x.sigmoid(),
    "logsigmoid": lambda x, y: functional.logsigmoid(x),
    "silu": lambda x, y: functional.silu(x),
    "gelu": lambda x, y: functional.gelu(x),
    "gelu_tanh": lambda x, y: functional.gelu(x, approximate="tanh"),
    "elu": lambda x, y: functional.elu(x),
    "mish": lambda x, y: functional.mish(x),
    "softplus": lambda x, y: functional.softplus(x),
    "hardswish": lambda x, y: functional.hardswish(x),
    "relu": lambda x, y: x.relu(),
    "maximum": lambda x, y: torch.maximum(x, y),
    "where": lambda x, y: torch.where(x > y, x, y * 0.5),
    "softmax": lambda x, y: x.softmax(-1),
    "log_softmax": lambda x, y: x.log_softmax(-1),
    "logsumexp": lambda x, y: y + x.logsumexp(-1, keepdim=True),
    "layer_norm": lambda x, y: functional.layer_norm(x, x.shape[-1:], y[0], y[-1]),
    "rms_norm": lambda x, y: functional.rms_norm(x, x.shape[-1:], y[0], 1e-6),
    "group_norm": lambda x, y: functional.group_norm(x[None], 1)[0],
    "batch_norm": lambda x, y: functional.batch_norm(x.T, None, None, training=True).T,
    "normalize": lambda x, y: functional.normalize(x, dim=-1),
    "centre": lambda x, y: x - x.mean(-1, keepdim=True),
    "variance": lambda x, y: y * x.var(-1, keepdim=True),
    "sum": lambda x, y: y + x.sum(0),
    "cumsum": lambda x, y: x.cumsum(-1),
    "cumprod": lambda x, y: x.tanh().cumprod(-1),
    "matmul": lambda x, y: x @ y.T @ y / 64,
    "matvec": lambda x, y: y * (x * y[0]).sum(-1, keepdim=True),
    "outer": lambda x, y: x + x[:, :1] * y[0],
    "convolution": lambda x, y: functional.conv1d(x[:, None], y[None, :1, :3], padding=1)[:, 0],
    "pool": lambda x, y: functional.avg_pool1d(x, 3, 1, 1),
    "roll": lambda x, y: x.roll(1, -1),
}
DATA = {
    "normal": lambda x: x,
    "shifted": lambda x: x + 100,
    "large": lambda x: x * 1024,
    "tiny": lambda x: x / 8192,
    "same_sign": lambda x: x.abs() + 0.125,
    "clustered": lambda x: x / 16 + x[:, :1] * 3,
    "tied": lambda x: (x * 2).round().clamp(-3, 3) / 2,
    "outliers": lambda x: torch.where(x.abs() > 2.5, x * 128, x),
    "zero_rows": lambda x: x * (torch.arange(len(x)) % 2)[:, None],
}


def program(seed):
    """A function that works in fp32 between its casts, its arguments, and a description."""
    dice = random.Random(seed)
    names, kind = dice.choices(list(STEPS), k=dice.randint(1, 4)), list(DATA)[seed % len(DATA)]
    dtype, shape = dice.choice([BF16, FP16, FP32]), dice.choice([(2, 5), (7, 33), (4, 300)])
    x, y = torch.randn(2, *shape, generator=torch.Generator().manual_seed(seed))

    def function(x, y):
        value, other = x.float(), y.float()
        for name in names:
            value = STEPS[name](value, other)
        return value.to(dtype)

    return function, (DATA[kind](x).to(dtype), y.to(dtype)), f"{names} of {kind} {dtype} {shape}"


# These once failed: a subnormal logsigmoid, layer_norm's gradient far from zero, and a gradient of zeros beside `abs`.
@pytest.mark.parametrize("seed", [*range(90), 496, 1094, 2024])
def test_a_program_in_fp32_passes_against_itself_forward_and_backward(seed):
    function, args, description = program(seed)
    print(description)
    check(function, function, tuple(x.requires_grad_() for x in args))


def in_a_loop(p, v):
    return sum(p[:, i, None] * v[i] for i in range(len(v)))


# Of p @ v, for an fp32 p and a 16-bit v.
PRODUCTS = [
    torch.matmul,
    lambda p, v: torch.einsum("ik,kj->ij", p, v),
    lambda p, v: functional.linear(p, v.T),
    lambda p, v: (p[:, :, None] * v).sum(1),
    lambda p, v: (v.T * p[:, None]).mean(-1) * len(v),
    lambda p, v: (p.T[:, :, None].expand(-1, -1, v.shape[1]) * v[:, None]).double().sum(0),
    lambda p, v: torch.stack([(p * column).sum(-1) for column in v.T], 1),
    lambda p, v: torch.stack([p.mv(column) for column in v.T], 1),
    in_a_loop,
]


@pytest.mark.parametrize("seed", range(len(DATA)))
def test_every_spelling_of_a_product_gets_the_same_verdicts(seed):
    dice, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    dtype, count = dice.choice([BF16, FP16]), dice.choice([48, 100])
    p, v = torch.randn(16, count, generator=generator), torch.randn(count, 8, generator=generator)
    v = list(DATA.values())[seed](v).to(dtype)
    wide = v.float()
    for got, is_right in (
        (p @ wide, True),
        (p.to(dtype).float() @ wide, True),
        (p.to(FP8).float() @ wide, False),
        (p[:, 2:] @ wide[2:], False),
    ):
        assert {passes(got, lambda p, v, f=f: f(p, v.float()), p, v) for f in PRODUCTS} == {is_right}


def by_steps(x):
    centred = x - x.sum(-1, keepdim=True) / x.shape[-1]
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()


def by_variance(x):
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    return (x - mean) * (variance + 1e-5) ** -0.5


FORMULAS = {
    "silu": [functional.silu, lambda x: x * x.sigmoid(), lambda x: x * functional.logsigmoid(x).exp()],
    "softmax": [
        lambda x: x.softmax(-1),
        lambda x: functional.normalize((x - x.amax(-1, keepdim=True)).exp(), p=1, dim=-1),
    ],
    "layer_norm": [
        lambda x: functional.layer_norm(x, x.shape[-1:]),
        lambda x: functional.instance_norm(x[None])[0],
        by_steps,
        by_variance,
    ],
    "length": [lambda x: x.norm(dim=-1), lambda x: (x * x).sum(-1).sqrt(), lambda x: (x @ x.T).diagonal().sqrt()],
}


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("name", FORMULAS)
def test_spellings_of_a_formula_pass_against_each_other_and_fail_a_small_error(name, kind):
    x = DATA[kind](torch.randn(8, 100, generator=torch.Generator().manual_seed(0)))
    for oracle in FORMULAS[name]:
        assert all(passes(kernel(x), oracle, x) for kernel in FORMULAS[name])
        assert not passes(oracle(x) * 1.002, oracle, x)
