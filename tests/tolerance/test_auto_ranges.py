"""A result that overflow or underflow has ruined never passes, whatever was declared. A usable one does."""

import pytest
import torch
from tests.outcomes import failure
from tests.tolerance.test_auto import BF16, FP16, FP32, in_fp32, norm, passes, ruling
from torch.nn import functional

from kernelgate.tolerance.auto.rule import IllConditioned


@pytest.mark.parametrize("rows", [slice(None), slice(1)], ids=["all rows", "one row"])
@pytest.mark.parametrize(
    "formula",
    [norm, lambda x, w: norm(x, w) * 30 + x, lambda x, w: x * x / 1000, lambda x, w: x * x - x * (x + w)],
    ids=["zeros", "a part lost", "inf", "nan"],
)
def test_declared_steps_may_not_overflow(draw, formula, rows):
    x, weight = draw(FP16, 16, 64), draw(FP16, 64, scale=30)
    assert passes(formula(x, weight), formula, x, weight, steps="float16")
    x[rows] *= 300
    assert passes(in_fp32(formula, x, weight), formula, x, weight, steps="float16")
    assert not passes(formula(x, weight), formula, x, weight, steps="float16")


def test_operands_and_sums_may_not_overflow(draw):
    def oracle(a, b):
        return (a.float() * 1e5) @ b.float() / 1e5

    a, b = draw(FP16, 8, 16), draw(FP16, 16, 8)
    overflowed = (a.float() * 1e5).half().float() @ b.float() / 1e5
    assert passes(oracle(a, b), oracle, a, b) and not passes(overflowed, oracle, a, b)
    x = draw(FP16, 8, 16).abs() + 8000
    assert passes(x.mean(-1), lambda x: x.mean(-1), x, sums="float16")
    assert not passes(x.sum(-1) / 16, lambda x: x.mean(-1), x, sums="float16")


def test_a_norm_of_zeros_is_wrong_and_gets_no_advice():
    x = (torch.randn(8, 64, generator=torch.Generator().manual_seed(0)) * 300).half()
    message = failure(norm, norm, (x, x[0] / 300), tolerance={"auto": {"steps": "float16"}})
    assert message.startswith("wrong") and "passes with" not in message


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: 0.5 * x * (1 + (0.79788456 * (x + 0.044715 * x * x * x)).tanh()),
        lambda x, y: (x * y).clamp(-1000, 1000),
        lambda x, y: functional.silu(x) * y,
    ],
    ids=["a cube overflows", "a clamp follows", "the result overflows, and a gate underflows"],
)
def test_a_step_may_leave_its_range_if_the_result_is_usable(draw, formula):
    x, y = draw(FP16, 16, 256, scale=100), draw(FP16, 16, 256, scale=1000)
    assert passes(formula(x, y), formula, x, y, steps="float16")


def length(x, weight):
    return (x * weight).square().sum(-1).sqrt()


def stored_squares(x, weight):
    return x / x.float().square().half().float().mean(-1, keepdim=True).sqrt() * weight


@pytest.mark.parametrize(
    ("formula", "dtype", "scale", "keys"),
    [
        (norm, FP32, 1e25, {}),
        (norm, BF16, 1e25, {"steps": "bfloat16"}),
        (stored_squares, FP32, 300, {}),
        (length, FP32, 1e-25, {}),
        (length, FP16, 2e-5, {"steps": "float16"}),
    ],
)
def test_where_the_formula_itself_loses_every_digit_that_is_no_pass(draw, formula, dtype, scale, keys):
    x, weight = draw(dtype, 8, 64, scale=scale), draw(dtype, 64)
    with pytest.raises(IllConditioned):
        ruling(formula(x, weight), formula, x, weight, **keys)


def test_a_kernel_that_stays_in_range_passes_where_the_formula_would_not(draw):
    x, weight = draw(FP32, 8, 64, scale=1e25), draw(FP32, 64)
    assert passes(norm(x / 1e20, weight), norm, x, weight)
    assert not passes(norm(x / 1e20, weight) * 1.001, norm, x, weight)
