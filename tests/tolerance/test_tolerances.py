import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate import Bounded, MulAdd, OneOf
from kernelgate.model.errors import OracleError
from kernelgate.spec.vocabulary import DTYPES
from kernelgate.tensors import bits
from kernelgate.tolerance.comparison import compare
from kernelgate.tolerance.expected import Expected

inf, nan = math.inf, math.nan


def judge(got, answer, like=None, ignored=None, **rules):
    like = got if like is None else like
    return compare(got, Expected.of("y", answer, tuple(like.shape), like.dtype, rules, got.device), rules, ignored)


def passes(got, answer, **rules):
    result = judge(got, answer, **rules)
    assert (result.margin <= 1) == (result.problem is None)
    return result.problem is None


def single(*values):
    return torch.tensor(values, dtype=torch.float32)


def half(*values):
    return torch.tensor(values, dtype=torch.float16)


def double(*values):
    return torch.tensor(values, dtype=torch.float64)


LOOSE = {
    "exact": (1, lambda value: value),
    "ulp": (10**12, lambda value: value),
    "atol": (1e300, lambda value: value),
    "rtol": (1e300, lambda value: value),
    "exact_fraction": (0.01, lambda value: value),
    "cosine": (0.01, lambda value: value),
    "relative_l2": (1e300, lambda value: value),
    "fma": (1, lambda value: MulAdd(value, 1.0, 0.0)),
    "one_of": (1, lambda value: OneOf(value, value + 1)),
    "bound": (1, lambda value: Bounded(value, 1e30)),
}


@pytest.mark.parametrize("rule", LOOSE)
def test_no_rule_lets_through_a_nan_an_inf_a_shape_or_a_dtype(device, rule):
    limit, wrap = LOOSE[rule]
    right = single(1, 2, 3, nan, inf, -inf).to(device)
    assert passes(right, wrap(right), **{rule: limit})
    for place, value in [(0, nan), (0, inf), (3, 0), (3, inf), (4, 3e38), (4, -inf), (4, nan)]:
        wrong = right.clone()
        wrong[place] = value
        assert not passes(wrong, wrap(right), **{rule: limit})
    assert "shape" in judge(right[None], wrap(right), like=right, **{rule: limit}).problem
    assert "dtype" in judge(right.double(), wrap(right), like=right, **{rule: limit}).problem


@pytest.mark.parametrize("rule", LOOSE)
def test_only_exact_tells_the_zeros_apart_and_an_empty_output_passes(rule):
    limit, wrap = LOOSE[rule]
    assert passes(single(-0.0, 1), wrap(single(0.0, 1)), **{rule: limit}) == (rule != "exact")
    assert passes(single(), wrap(single()), **{rule: limit})


@pytest.mark.parametrize("name", DTYPES)
def test_exact_sees_one_flipped_bit_in_every_dtype(device, name):
    dtype = getattr(torch, name)
    raw = torch.ones(6 * dtype.itemsize, dtype=torch.uint8, device=device)
    flipped = raw.clone()
    flipped[2 * dtype.itemsize] = 0
    assert passes(raw.view(dtype), raw.view(dtype), exact=1)
    ignored = torch.arange(6, device=device) == 0
    problem = judge(flipped.view(dtype), raw.view(dtype), ignored=ignored, exact=1).problem
    assert "1 of 5 elements" in problem
    assert "[2] got" in problem


def test_any_nan_equals_any_nan():
    assert passes(torch.tensor([-1], dtype=torch.int32).view(torch.float32), single(nan), exact=1)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64, torch.uint64])
def test_lsb_neither_wraps_nor_loses_digits(dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    answer = torch.tensor([high], dtype=dtype)
    assert passes(torch.tensor([high - 1], dtype=dtype), answer, lsb=1)
    assert not passes(torch.tensor([high - 2], dtype=dtype), answer, lsb=1)
    assert not passes(torch.tensor([low], dtype=dtype), answer, lsb=1)


def test_ulp_counts_steps_across_zero_and_powers_of_two():
    assert passes(half(2**-24, 2 - 2**-10), half(-(2**-24), 2 + 2**-9), ulp=2)
    assert not passes(half(2**-24), half(-(2**-24)), ulp=1)
    assert not passes(half(2 - 2**-10), half(2 + 2**-9), ulp=1)


def test_beside_ulp_each_element_may_meet_either_limit():
    got, answer = half(0.001, 1025), half(0, 1024)
    assert passes(got, answer, ulp=1, atol=0.002)
    assert not passes(got, answer, ulp=1)
    assert not passes(got, answer, atol=0.002)


@given(*[st.floats(-4, 4)] * 2, *[st.floats(0, 2)] * 2)
def test_atol_and_rtol_agree_with_torch(got, answer, atol, rtol):
    expected = torch.isclose(double(got), double(answer), rtol=rtol, atol=atol).item()
    assert passes(double(got), double(answer), atol=atol, rtol=rtol) == expected


def test_whole_output_rules_at_their_limits():
    answer = torch.zeros(100, dtype=torch.int8)
    assert passes((torch.arange(100) < 1).to(torch.int8), answer, exact_fraction=0.99, lsb=1)
    assert not passes((torch.arange(100) < 2).to(torch.int8), answer, exact_fraction=0.99, lsb=1)
    assert passes(single(3, 4.5), single(3, 4), relative_l2=0.1001)
    assert not passes(single(3, 4.5), single(3, 4), relative_l2=0.0999)
    assert not passes(single(1e-30), single(0), relative_l2=1e6)


@pytest.mark.parametrize("scale", [1e-200, 1, 4e307])
def test_cosine(scale):
    assert passes(double(4, 3) * scale, double(3, 4) * scale, cosine=0.9599)
    assert not passes(double(4, 3) * scale, double(3, 4) * scale, cosine=0.9601)
    assert not passes(double(2, 2) * scale, double(4, 4) * scale, relative_l2=0.49)
    assert passes(double(0, 0), double(0, 0), cosine=1)
    assert not passes(double(0, 0), double(3, 4) * scale, cosine=0.01)
    assert not passes(double(3, 4) * scale, double(0, 0), cosine=0.01)


@given(st.integers(0, 99), st.sampled_from([1e-20, 1e-9, 1.0, 1e9, 1e20]))
def test_cosine_agrees_with_its_definition_at_any_scale(seed, scale):
    a, b = torch.randn(2, 50, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    assert judge(a * scale, b, cosine=0.5).figures["cosine"] == pytest.approx(float(a @ b / a.norm() / b.norm()))


def test_fma_takes_contracted_or_separate_and_nothing_between():
    a = 1 + 2**-12
    answer = MulAdd(single(a), a, -1.0)
    assert passes(single(2**-11 + 2**-24), answer, fma=1)
    assert passes(single(2**-11), answer, fma=1)
    assert not passes(single(2**-11 + 2**-25), answer, fma=1)
    assert not passes(single(2**-11), answer, exact=1)


def test_one_of_chooses_for_each_element():
    answer = OneOf(half(1, 2, inf), half(3, 4, 65504))
    assert passes(half(3, 2, 65504), answer, one_of=1, atol=2)
    assert not passes(half(2, 2, inf), answer, one_of=1)


def test_bound_takes_the_roundings_of_its_interval():
    answer = Bounded(double(1024.4), 0.2)
    assert [passes(half(value), answer, bound=1) for value in (1023.5, 1024, 1025, 1026)] == [False, True, True, False]
    assert judge(half(1025), answer, bound=1).margin == pytest.approx(0.5)
    assert passes(half(inf), Bounded(double(65519), 2.0), bound=1)


def test_a_wider_answer_is_rounded_once():
    assert passes(half(1 + 2**-10), double(1 + 2**-11 + 2**-40), exact=1)


@pytest.mark.parametrize(
    ("got", "answer", "rule"),
    [
        (single(1), single(1), "fma"),
        (single(1), single(1), "bound"),
        (single(1, 1), single(1), "exact"),
        (single(1), Bounded(single(1), nan), "bound"),
        (torch.tensor([-128], dtype=torch.int8), torch.tensor([128]), "exact"),
    ],
)
def test_an_unusable_answer_is_the_oracles_error(got, answer, rule):
    with pytest.raises(OracleError):
        judge(got, answer, **{rule: 1})


@pytest.mark.parametrize("piece", [64, 2**20])
@pytest.mark.parametrize(
    ("region", "words"),
    [
        ((slice(None), -1), "only the last column (29)"),
        (slice(32, None), "only rows from 32"),
        ((slice(None), slice(1, None, 2)), "only columns 1 to 29 in steps of 2"),
        ((7, 3), "only row 7 and column 3"),
    ],
)
def test_a_failure_says_where_the_errors_lie(monkeypatch, piece, region, words):
    monkeypatch.setattr(bits, "PIECE", piece)
    answer = torch.arange(1.0, 1201).view(40, 30)
    got = answer.clone()
    got[region] = 0
    problem = judge(got, answer, atol=0.5).problem
    assert f"{answer[region].numel()} of 1,200 elements are wrong" in problem
    assert words in problem
    assert f"got 0.0, expected {answer[region].max().item()}" in problem


@pytest.mark.parametrize(
    ("rules", "answer", "allowed"),
    [
        ({"exact": 1}, single(2), "0"),
        ({"ulp": 2}, single(2), "4.77e-07"),
        ({"atol": 0.125, "rtol": 0.0625}, single(2), "0.25"),
        ({"bound": 1}, Bounded(double(2), 0.375), "0.375"),
        ({"bound": 1, "atol": 0.25}, Bounded(double(2), 0.375), "0.25"),
        ({"one_of": 1}, OneOf(single(2), single(2)), "0"),
    ],
)
def test_a_failure_shows_the_allowed_error(rules, answer, allowed):
    assert judge(single(2.5), answer, **rules).problem.endswith(f"expected 2.0: off by 0.5, allowed {allowed}")


def test_the_mean_signed_error_is_negative_toward_zero():
    figures = judge(single(0.5, -0.75, 3, nan), single(1, -1, 3, nan), atol=1).figures
    assert figures["mean_signed_error"] == -0.75 / 4
    assert figures["relative_l2"] == pytest.approx(math.hypot(0.5, 0.25) / math.sqrt(11))
