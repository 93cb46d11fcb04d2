"""A truncated result fails even where a right kernel's errors may lean as far."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from kernelgate import check
from kernelgate.tensors.rounding import neighbour, round_toward_zero

BF16, FP16, FP32, FP8 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn
IN_STEPS = {"auto": {"steps": "dtype"}}


def cut(values, dtype):
    return round_toward_zero(values.double(), dtype)


def drawn(device, dtype, *shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def only_truncation_fails(unrounded, dtype, oracle, args, tolerance):
    check(lambda *args: unrounded(*args).to(dtype), oracle, args, tolerance=tolerance)
    with pytest.raises(AssertionError, match=r"as from truncation|too small"):
        check(lambda *args: cut(unrounded(*args), dtype), oracle, args, tolerance=tolerance)


def rms_norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def layer_norm(x, weight):
    return functional.layer_norm(x, weight.shape, weight, weight.flip(0))


@given(st.floats(-6e4, 6e4), st.sampled_from([BF16, FP16]))
def test_rounding_toward_zero_gives_the_last_value_that_is_no_larger(value, dtype):
    exact = torch.tensor([value], dtype=torch.float64)
    got = round_toward_zero(exact, dtype)
    assert got.double().abs() <= exact.abs() and got.signbit() == exact.signbit()
    assert not value or neighbour(got, exact * 2).abs() > exact.abs()


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("shape", [(1, 256), (1, 4096), (7, 1000)])
@pytest.mark.parametrize("oracle", [rms_norm, layer_norm])
def test_a_norm_of_few_rows_that_may_round_its_steps(device, oracle, shape, dtype):
    args = drawn(device, dtype, shape, shape[1:])
    check(oracle, oracle, args, tolerance=IN_STEPS)
    only_truncation_fails(lambda x, weight: oracle(x.float(), weight.float()), dtype, oracle, args, IN_STEPS)


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("scaled", [lambda x: rms_norm(x.float(), 1).to(x.dtype), lambda x: rms_norm(x, 1)])
def test_a_norm_that_also_rounds_earlier(device, scaled, dtype):
    args = drawn(device, dtype, (3, 1000), 1000)
    only_truncation_fails(lambda x, weight: scaled(x).float() * weight, dtype, rms_norm, args, IN_STEPS)


def test_a_norm_that_truncates_twice(device):
    def kernel(x, weight):
        return cut(cut(rms_norm(x.float(), 1), BF16).float() * weight, BF16)

    with pytest.raises(AssertionError, match="as from truncation"):
        check(kernel, rms_norm, drawn(device, BF16, (1, 1000), 1000), tolerance=IN_STEPS)


def test_outputs_that_share_the_guesses_are_judged_apart(device):
    def oracle(x, weight):
        return rms_norm(x, weight), rms_norm(x + 1, weight)

    def kernel(x, weight, rounded=torch.Tensor.to):
        first, second = (rms_norm(each.float(), 1).to(BF16).float() * weight for each in (x, x + 1))
        return first.to(BF16), rounded(second, BF16)

    args = drawn(device, BF16, (3, 1000), 1000)
    check(kernel, oracle, args, tolerance=IN_STEPS)
    with pytest.raises(AssertionError, match="as from truncation"):
        check(lambda *args: kernel(*args, cut), oracle, args, tolerance=IN_STEPS)


def test_a_rounded_factor_that_gives_just_what_truncation_would_is_right(device):
    def oracle(x):
        return x * torch.full((1, 1), 0.994, device=device).sqrt()

    def kernel(x):
        return x * torch.full((1, 1), 0.994**0.5, dtype=BF16, device=device)

    [x] = drawn(device, BF16, (1, 4096))
    assert kernel(x).equal(cut(oracle(x), BF16))
    check(kernel, oracle, (x,), tolerance=IN_STEPS)


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("k", [64, 4096])
def test_a_product_whose_sums_may_be_narrow(device, k, dtype):
    def product(a, b, scale):
        return (a.float() * scale) @ b.float()

    args = *drawn(device, FP8, (16, k), (k, 32)), *drawn(device, FP32, (16, 1))
    only_truncation_fails(product, dtype, lambda *args: product(*args).to(dtype), args, {"auto": {"sums": 14}})


def test_declared_tf32_may_truncate(device):
    def oracle(a):
        return (a @ torch.eye(64, device=device)).half()

    check(lambda a: cut(a, FP16), oracle, drawn(device, FP32, (64, 64)), tolerance={"auto": {"operands": "tf32"}})
