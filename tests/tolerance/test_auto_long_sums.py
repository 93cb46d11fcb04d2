"""However long a sum is, `auto` sees the loss of a thousandth of its terms, and passes a careful kernel."""

import functools

import numpy as np
import pytest
import torch
from torch.nn import functional

from kernelgate import check


def data(kind, device, *shape, seed=0):
    if kind == "equal":
        return torch.full(shape, 0.37, device=device)
    return getattr(torch, kind)(shape, generator=torch.Generator().manual_seed(seed)).to(device)


def failure(*args, **keys):
    with pytest.raises(AssertionError, match="the rule auto") as raised:
        check(*args, **keys)
    return str(raised.value)


def total(terms, share):
    return terms[..., : round(terms.shape[-1] * share)].sum(-1)


def one_by_one(terms):
    return torch.as_tensor(np.cumsum(terms.cpu().numpy(), -1, dtype=np.float32)[..., -1]).to(terms.device)


def layer_norm(share, x, y):
    centred = x - x.mean()
    return centred * (total(centred.square(), share) / len(x) + 1e-5).rsqrt()


def product(a, b):
    return (a.double() @ b.double()).float()


# Each as torch has it, and with only a share of its terms.
FORMULAS = {
    "sum": (lambda x, y: x.sum(), lambda share, x, y: total(x, share)),
    "mean square": (lambda x, y: x.square().mean(), lambda share, x, y: total(x * x, share) / len(x)),
    "dot": (torch.dot, lambda share, x, y: total(x * y, share)),
    "norm": (lambda x, y: x.norm(), lambda share, x, y: total(x * x, share).sqrt()),
    "softmax": (lambda x, y: x.softmax(0), lambda share, x, y: x.exp() / total(x.exp(), share)),
    "layer norm": (lambda x, y: functional.layer_norm(x, x.shape), layer_norm),
    "cumsum": (lambda x, y: x.cumsum(0)[-1], lambda share, x, y: total(x, share)),
}


@pytest.mark.parametrize("count", [10**4, 2**17, pytest.param(2**20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["rand", "randn"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_a_thousandth_of_the_terms_may_not_be_lost(formula, kind, count):
    oracle, kernel = FORMULAS[formula]
    args = data(kind, "cpu", count), data(kind, "cpu", count, seed=1)
    check(oracle, oracle, args)
    check(functools.partial(kernel, 1), oracle, args)
    failure(functools.partial(kernel, 0.999), oracle, args)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["rand", "randn", "equal"])
def test_one_row_of_a_product_may_not_lose_a_thousandth(device, kind, dtype):
    def short_in_one_row(a, b):
        return torch.cat([product(a[:1, :-66], b[:-66]), product(a[1:], b)])

    args = data(kind, device, 4, 2**16).to(dtype), data(kind, device, 2**16, 4, seed=1).to(dtype)
    check(product, product, args)
    failure(short_in_one_row, product, args)


@pytest.mark.slow
def test_the_longest_sum(device):
    x, (oracle, kernel) = data("randn", device, 2**24), FORMULAS["mean square"]
    check(oracle, oracle, (x, None))
    failure(functools.partial(kernel, 0.999), oracle, (x, None))


@pytest.mark.slow
def test_even_a_chain_of_millions_may_not_lose_half():
    args, (oracle, kernel) = (data("randn", "cpu", 2**23), None), FORMULAS["mean square"]
    check(lambda x, y: one_by_one(x * x) / len(x), oracle, args, tolerance={"auto": {"sums": "chain"}})
    assert "passes with" not in failure(functools.partial(kernel, 0.5), oracle, args)


@pytest.mark.parametrize("kind", ["rand", "randn"])
def test_a_product_may_give_each_element_one_accumulator(kind):
    args = data(kind, "cpu", 4, 60000), data(kind, "cpu", 60000, 8, seed=1)
    check(lambda a, b: one_by_one(a[:, None] * b.T), torch.mm, args)


def test_all_elements_may_lose_as_much_as_one_may(device):
    """Tensor cores cut toward zero, so a chain of 65,536 products of one sign comes out about 0.04% too small."""
    args = data("rand", device, 16, 2**16).bfloat16(), data("rand", device, 2**16, 16, seed=1).bfloat16()
    check(lambda a, b: product(a, b) * (1 - 4e-4), product, args)
    failure(lambda a, b: product(a, b) * (1 - 1e-3), product, args)


def test_a_narrow_output_may_not_lose_a_hundredth(device):
    args = (data("rand", device, 2**19).bfloat16(),)
    check(torch.mean, torch.mean, args)
    failure(lambda x: (total(x.float(), 0.99) / len(x)).bfloat16(), torch.mean, args)


def test_a_very_long_chain_must_be_declared():
    x, chain = data("equal", "cpu", 2**19), {"auto": {"sums": "chain"}}
    assert "with `sums: chain`" in failure(one_by_one, torch.sum, (x,))
    check(one_by_one, torch.sum, (x,), tolerance=chain)
    failure(lambda x: total(x, 0.5), torch.sum, (x,), tolerance=chain)
    assert "chain" not in failure(lambda x: total(x, 0.999), torch.sum, (x[:1000],))


def test_a_sum_that_is_exact_in_a_narrow_accumulator_may_not_round_to_it():
    def oracle(a, b, scale):
        return a @ b * scale

    a, b, scale = data("randn", "cpu", 16, 512), data("randn", "cpu", 512, 16, seed=1), data("rand", "cpu", 16, 1)
    halves, narrow = ((a * 2).round() / 2, (b * 2).round() / 2, scale), {"auto": {"sums": 14}}
    check(lambda *args: oracle(*args) * 1.0002, oracle, (a, b, scale), tolerance=narrow)
    failure(lambda *args: oracle(*args) * 1.0002, oracle, halves, tolerance=narrow)
    check(lambda a, b, scale: (a * scale) @ b, oracle, halves, tolerance=narrow)


@pytest.mark.parametrize(
    "oracle",
    [
        lambda a, b, bias: a @ b + bias,
        lambda a, b, bias: torch.addmm(bias, a, b),
        lambda a, b, bias: bias.repeat(len(a), 1) + a @ b,
        lambda a, b, bias: 0.5 * (2 * a @ b) + bias * 1,
    ],
)
def test_a_bias_may_start_the_accumulator(oracle):
    def from_the_bias(a, b, bias):
        y = bias.repeat(len(a), 1)
        for column, row in zip(a.T, b, strict=True):
            y += column[:, None] * row
        return y

    args = data("randn", "cpu", 40, 185), data("randn", "cpu", 185, 9, seed=1), data("randn", "cpu", 9, seed=2) * 2e4
    check(from_the_bias, oracle, args)
    failure(lambda a, b, bias: from_the_bias(a[:, 1:], b[1:], bias), oracle, args)
    failure(lambda a, b, bias: from_the_bias(a, b, bias.half().float()), oracle, args)


@pytest.mark.slow
@pytest.mark.parametrize("length", [2**14, 2**21])
def test_a_running_log_sum_may_not_lose_a_thousandth(device, length):
    def oracle(x):
        return x.logcumsumexp(0)

    x = data("randn", device, length)
    check(oracle, oracle, (x,), skip_checks=["repeat"])  # a GPU's scan adds its blocks in any order
    failure(lambda x: oracle(x.masked_fill(torch.arange(length, device=device) % 1000 == 999, -50)), oracle, (x,))


@pytest.mark.parametrize("kind", ["randn", "rand"])
def test_a_large_pooling_window_may_not_lose_a_thousandth(device, kind):
    def oracle(x):
        return torch.nn.functional.avg_pool2d(x, 1000)

    x = data(kind, device, 4, 1000, 1000)
    check(lambda x: x.mean((1, 2), keepdim=True), oracle, (x,))
    failure(lambda x: x[:, 1:].sum((1, 2), keepdim=True) / 1000**2, oracle, (x,))


@pytest.mark.parametrize(
    "oracle", [torch.sum, lambda x: x.dot(torch.ones_like(x)), lambda x: (x[None] @ x.sign().abs())[0]]
)
def test_a_chain_may_add_sorted_terms_whose_partial_sums_rise_and_cancel(oracle):
    def rows(x):
        return torch.stack([oracle(row) for row in x])

    x = data("randn", "cpu", 16, 2048).sort().values
    check(one_by_one, rows, (x,))
    failure(lambda x: one_by_one(x.half().float()), rows, (x,))
