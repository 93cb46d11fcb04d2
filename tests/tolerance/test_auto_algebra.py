"""`auto` passes other algebra than the oracle's, unless it loses real digits."""

import pytest
import torch
from benchmarks.auto.imitations import chunked_delta_rule, delta_rule, recurrence
from tests.outcomes import failure
from tests.tolerance.test_auto import BF16, FP16, FP32, passes
from torch.nn import functional

from kernelgate import check


def test_exp_minus_one_passes_unless_all_values_are_tiny(draw):
    def elu(x):
        return torch.where(x > 0, x, x.exp() - 1)

    x = draw(FP32, 16, 4096)
    assert passes(elu(x), functional.elu, x) and passes(x.exp() - 1, torch.expm1, x)
    assert not passes(elu(x / 256), functional.elu, x / 256)


@pytest.mark.parametrize(("dtype", "scale"), [(BF16, 1), (BF16, 30), (FP16, 100), (BF16, 3e4), (FP32, 1), (FP32, 30)])
def test_sigmoid_by_tanh_passes_unless_all_gates_are_shut(draw, dtype, scale):
    def oracle(gate, up):
        return functional.silu(gate.float()) * up

    def by_tanh(gate, up):
        wide = gate.float()
        return (wide * (0.5 * (0.5 * wide).tanh() + 0.5) * up).to(dtype)

    gate, up = draw(dtype, 17, 1000, scale=scale), draw(dtype, 17, 1000)
    assert passes(by_tanh(gate, up), oracle, gate, up)
    shut = draw(dtype, 17, 1000) - 14
    assert not passes(by_tanh(shut, up * 1000), oracle, shut, up * 1000)


def chunked_scan(decay, x, stored=FP32):
    state, chunks = torch.zeros_like(x[:, :1]), []
    for total, part in zip((each.cumsum(1) for each in decay.split(64, 1)), x.split(64, 1), strict=True):
        weights = (total[:, :, None] - total[:, None]).tril().exp().tril()
        chunks.append((weights @ part[..., None])[..., 0] + total.exp() * state)
        state = chunks[-1][:, -1:].to(stored).float()
    return torch.cat(chunks, 1)


@pytest.mark.parametrize("length", [32, 128])
def test_a_chunked_scan_passes_but_not_with_a_narrow_state_or_another_decay(draw, length):
    args = decay, x = -functional.softplus(draw(FP32, 32, length)), draw(FP32, 32, length)
    assert passes(chunked_scan(*args), recurrence, *args)
    assert not passes(chunked_scan(decay * 1.0002, x), recurrence, *args)
    assert passes(chunked_scan(*args, stored=FP16), recurrence, *args) == (length <= 64)


@pytest.mark.slow
def test_a_chunked_delta_rule_may_round_the_operands_of_its_products(draw):
    q, k = (functional.normalize(draw(FP32, 128, 32), dim=-1).to(BF16) for _ in range(2))
    v, decay, beta = draw(BF16, 128, 32), -draw(FP32, 128, 1).abs() / 16, draw(BF16, 128, 1).sigmoid()
    args = q, k, v, decay, beta
    assert passes(chunked_delta_rule(*args), delta_rule, *args)
    assert not passes(chunked_delta_rule(q, k, v, decay * 1.03, beta), delta_rule, *args)


@pytest.mark.parametrize(
    ("dtype", "width", "size"), [(BF16, 65537, 0.998), (BF16, 65537, 1.0019), (FP16, 5120, 1.00024)]
)
def test_a_cast_may_pull_a_whole_row_back_to_the_values_that_it_came_from(draw, dtype, width, size):
    def oracle(x, weight):
        wide = x.float()
        return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * weight

    x, weight = draw(FP32, 1, width), draw(dtype, width)
    x = (x * size / x.square().mean().sqrt()).to(dtype)
    assert passes(oracle(x, weight), oracle, x, weight)
    assert not passes((oracle(x, weight).float() * (2 - size) ** -3).to(dtype), oracle, x, weight)


@pytest.mark.parametrize("terms", [64, 256, 1024])
def test_what_underflows_the_oracles_own_cast_may_add_up_in_a_sum(draw, terms):
    def oracle(x):
        return ((2 * x).exp() * 2e-8).half().float().sum(-1)

    x = draw(FP32, 256, terms)
    assert passes(oracle(x), oracle, x)
    assert not passes(oracle(x) * 0.75, oracle, x)


@pytest.mark.parametrize("block", [1, 32, 512])
def test_a_running_product_may_pass_through_subnormal_values(draw, block):
    def scan(x):
        parts = []
        for part in x.split(block, 1):
            for shift in (2**level for level in range(block.bit_length() - 1)):
                part = torch.cat([part[:, :shift], part[:, shift:] * part[:, :-shift]], 1)
            parts.append(part * parts[-1][:, -1:] if parts else part)
        return torch.cat(parts, 1)

    x = draw(FP32, 128, 512)
    got = scan(x)
    assert passes(got, lambda x: x.cumprod(1), x) and passes(got[:, 160], lambda x: x[:, :161].prod(1), x)
    got[:, 60:] *= 1.001
    assert not passes(got, lambda x: x.cumprod(1), x)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (x * 1.1 - 3).bool(),
        lambda x: (3 - x * 1.1) == 0,
        lambda x: x * 1.1 != 3,
        lambda x: (x * 1.1 + -3).bool(),
    ],
)
def test_values_that_only_rounding_keeps_apart_may_be_equal(device, formula):
    x = torch.tensor([3 / 1.1, 2.72728, 1], device=device)
    assert (x * 1.1)[0] == 3 and passes(formula(x), formula, x)
    assert not passes(formula(x)[[0, 0, 2]], formula, x)


def test_neighbours_that_have_no_error_are_not_equal(device):
    x = torch.tensor([3.0000002, 3], device=device)
    assert not passes(torch.tensor([False, False], device=device), lambda x: (x - 3).bool(), x)


def test_mish_by_a_sigmoid_passes_unless_it_is_shut(draw):
    """Its tanh errs by a step of 1, which a large input then multiplies."""

    def mish(x):
        return x * (2 * (2 * (x.clamp(min=0) + (1 + (-x.abs()).exp()).log())).sigmoid() - 1)

    x = draw(FP32, 1024, 1024) * 0.7 - 0.7
    assert passes(mish(x), functional.mish, x)
    assert not passes(mish(x - 6), functional.mish, x - 6)


def test_a_gelu_that_is_shut_may_give_no_gradient():
    x = torch.randn(4, 64, generator=torch.Generator().manual_seed(0)) / 4 - 11

    def rows(x, weight):
        return functional.gelu(x * weight) + x

    def leaking(x, weight):
        return rows(x, weight) + (weight - weight.detach()) * 1e-3

    args = x, torch.ones(4, 1, requires_grad=True)
    check(rows, rows, args)
    assert "weight.grad" in failure(leaking, rows, args)
