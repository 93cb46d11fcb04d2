"""What `tolerance: auto` allows and what it stops."""

import functools
import math
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from kernelgate.tolerance.auto.escapes import CannotFollow
from kernelgate.tolerance.auto.rule import AutoRule, IllConditioned
from kernelgate.tolerance.auto.runs import Oracle

BF16, FP16, FP32, FP64, FP8 = torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.float8_e4m3fn


def ruling(got, oracle, *args, **keys):
    def evaluate(follower):
        with follower.following():
            return {"y": oracle(*(tensor.clone() for tensor in args))}

    followed = Oracle(evaluate, {"y": got.dtype})
    return AutoRule(followed, followed.run(), {"y": keys}, {"y": (got.device, None)}).judge("y", got)


def passes(*args, **keys):
    result = ruling(*args, **keys)
    assert (result.margin <= 1) == (not result.lines)
    return result.margin <= 1


def says(*args, **keys):
    return "\n".join(ruling(*args, **keys).lines)


def in_fp32(function, *args):
    return function(*(tensor.float() for tensor in args)).to(args[0].dtype)


def truncated(values):
    return (values.view(torch.int32) & -65536).view(FP32).to(BF16)


def norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def attention(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def flash(q, k, v, accumulator=FP32):
    largest, total, result = torch.tensor(-math.inf), 0, 0
    for keys, values in zip(k.float().split(64), v.float().split(64), strict=True):
        scores = q.float() @ keys.T / 8
        earlier, largest = largest, torch.maximum(largest, scores.amax(-1, keepdim=True))
        weights, fade = (scores - largest).exp(), (earlier - largest).exp()
        total = total * fade + weights.sum(-1, keepdim=True)
        result = (result * fade + weights.to(q.dtype).float() @ values).to(accumulator).float()
    return (result / total).to(q.dtype)


@pytest.mark.parametrize(
    "widen", [lambda x: x, torch.Tensor.float, torch.Tensor.double], ids=["own", "float", "double"]
)
@pytest.mark.parametrize("cast_back", [False, True])
def test_the_verdict_does_not_depend_on_the_dtype_that_the_oracle_is_written_in(draw, widen, cast_back):
    def oracle(x, weight):
        y = norm(widen(x), widen(weight))
        return y.to(x.dtype) if cast_back else y

    args = draw(BF16, 8, 512), draw(BF16, 512)
    assert passes(in_fp32(norm, *args), oracle, *args)
    assert not passes(norm(*args), oracle, *args)


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32])
def test_split_k_passes_and_a_dropped_term_does_not(draw, dtype):
    a, b = draw(dtype, 16, 4096), draw(dtype, 4096, 32)
    split = sum(x @ y for x, y in zip(a.float().split(100, 1), b.float().split(100), strict=True))
    assert passes(split.to(dtype), torch.matmul, a, b)
    assert not passes(in_fp32(torch.matmul, a[:, :-1], b[:-1]), torch.matmul, a, b)


@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_attention_may_round_its_probabilities_but_not_its_accumulator(draw, dtype):
    args = [draw(dtype, rows, 64) for rows in (32, 512, 512)]
    for oracle in (attention, functional.scaled_dot_product_attention):
        assert passes(flash(*args), oracle, *args)
        assert not passes(flash(*args, accumulator=dtype), oracle, *args)
    assert not passes(flash(*args), attention, *args, operands="float32")


@pytest.mark.parametrize(("eps", "is_wrong"), [(1e-5, False), (1e-3, True)])
def test_an_element_is_shown_past_its_limit_only_if_it_is_wrong(eps, is_wrong):
    x = torch.tensor([[0.2097, 1.202, -1.18, 1.446], [-0.1731, 0.3174, -0.513, 0.4343]], dtype=FP16)
    weight = torch.tensor([0.1277, 0.274, 0.9272, 0.6245], dtype=FP16)
    text = says(in_fp32(lambda x, weight: functional.rms_norm(x, [4], weight, eps), x, weight), norm, x, weight)
    shown = {float(error) > float(limit) for error, limit in re.findall(r"off by (\S+), allowed (\S+)", text)}
    assert shown == {is_wrong} and ("no element is wrong" in text) != is_wrong, text


def test_each_key_allows_its_own_rounding(draw):
    a, b, x = draw(FP32, 16, 256), draw(FP32, 256, 16), draw(FP32, 4096)
    tf32 = functools.partial(lambda t: (t.view(torch.int32) & -8192).view(FP32))
    narrow_sum = functools.reduce(lambda s, t: (s + t).half().float(), a.half().float().T)
    for got, oracle, args, key, value in (
        (tf32(a) @ tf32(b), torch.matmul, (a, b), "operands", "tf32"),
        (x.tanh().half().float(), torch.tanh, (x,), "functions", 12),
        (narrow_sum, lambda a: a.float().sum(1), (a.half(),), "sums", "float16"),
        (norm(a.bfloat16(), b[:, 0].bfloat16()), norm, (a.bfloat16(), b[:, 0].bfloat16()), "steps", "bfloat16"),
    ):
        assert not passes(got, oracle, *args)
        assert passes(got, oracle, *args, **{key: value})


def test_a_cast_permits_one_rounding_and_does_not_demand_it(draw):
    def oracle(x, weight):
        return functional.silu(x.float()).to(x.dtype) * weight

    x, weight = draw(BF16, 4096), draw(BF16, 4096)
    assert passes(oracle(x, weight), oracle, x, weight)
    assert passes(in_fp32(oracle, x, weight), oracle, x, weight)
    assert not passes(oracle(x, weight), lambda x, weight: functional.silu(x) * weight, x, weight)


@pytest.mark.parametrize(
    "deliver",
    [
        lambda y: y.to(BF16).T.contiguous().T,
        lambda y: torch.cat(y.to(BF16).chunk(2)).clamp(-99, 99),
        lambda y: torch.empty_like(y, dtype=BF16).copy_(y),
        lambda y: torch.zeros_like(y, dtype=BF16).index_put_((torch.arange(len(y), device=y.device),), y.to(BF16)),
    ],
)
def test_the_last_cast_is_the_final_rounding_and_allows_no_other(draw, deliver):
    x = draw(BF16, 4, 64)
    right = (x.float() * 1.37).to(BF16)
    assert passes(right, lambda x: deliver(x.float() * 1.37), x)
    right.view(torch.int16)[1, 5] += 1
    assert not passes(right, lambda x: deliver(x.float() * 1.37), x)


def test_a_nan_is_not_put_down_to_truncation(draw):
    x, y = draw(BF16, 4096), draw(BF16, 4096)
    said = says(truncated(x.float() * y).masked_fill(x > 2, torch.nan), torch.mul, x, y)
    assert "got nan" in said and "truncation" not in said


@pytest.mark.parametrize("keys", [{}, {"steps": "bfloat16"}])
def test_truncation_is_stopped_and_named(draw, keys):
    x, y = draw(BF16, 4096), draw(BF16, 4096)
    assert passes(x * y, torch.mul, x, y, **keys)
    assert "errors lean toward zero, as from truncation" in says(truncated(x.float() * y), torch.mul, x, y, **keys)
    assert "too small, on average" in says(x * y * 0.9, torch.mul, x, y, **keys)


def test_a_failure_says_what_was_allowed(draw):
    x = draw(FP16, 9)
    x[4] = 1
    got = (x.float() * 3).half()
    got[4] = 3.5
    assert "[4] got 3.5, expected 3.0: off by 0.5, allowed 0.000977" in says(got, lambda x: x * 3, x)


def test_fp8_operands_are_exact_whatever_their_scales_and_bias(draw):
    def oracle(a, b, scale, bias):
        return (a.float() * scale) @ b.float() + bias

    args = a, b, scale, bias = draw(FP8, 16, 256), draw(FP8, 256, 32), draw(FP32, 16, 1), draw(BF16, 32)
    assert passes((a.float() @ b.float() * scale + bias).to(BF16), oracle, *args)
    assert not passes(((a.float() * scale).to(BF16).float() @ b.float() + bias).to(BF16), oracle, *args)


@pytest.mark.parametrize("shape", [(32, 1), (256,), (32, 256)])
@pytest.mark.parametrize(
    "oracle",
    [
        lambda a, b, mask: (a * mask) @ b,
        lambda a, b, mask: a.clone().mul_(mask.expand_as(a)) @ b,
        lambda a, b, mask: torch.addcmul(a, a, mask) @ b,
        lambda a, b, mask: (a + (mask - 1) * 1e4).softmax(-1) @ b,
        lambda a, b, mask: torch.addmm(mask.float().flatten()[:32], a, b),
    ],
)
def test_a_16_bit_mask_or_bias_permits_no_rounding_of_an_fp32_operand(draw, oracle, shape):
    a, b, mask = draw(FP32, 32, 256), draw(FP32, 256, 32), (draw(FP32, *shape) > -9 + 8 * (shape[-1] > 1)).to(BF16)
    assert passes(oracle(a, b, mask), oracle, a, b, mask)
    assert not passes(oracle(a, b.to(BF16).float(), mask), oracle, a, b, mask)


@pytest.mark.parametrize("shape", [(64,), (32, 64)])
def test_16_bit_data_may_be_rounded_again_after_an_fp32_factor(draw, shape):
    def oracle(q, k, factor):
        return (q * factor) @ (k * factor).T

    args = q, k, factor = draw(BF16, 32, 64), draw(BF16, 32, 64), draw(FP32, *shape)
    assert passes((q * factor).to(BF16).float() @ (k * factor).to(BF16).float().T, oracle, *args)


def test_fp32_probabilities_may_be_rounded_for_a_16_bit_operand(draw):
    scores, v = draw(FP32, 32, 64), draw(BF16, 64, 32)
    got = scores.softmax(-1).to(BF16).float() @ v.float()
    assert passes(got, lambda scores, v: scores.softmax(-1) @ v.float(), scores, v)


def test_a_result_at_the_edge_of_overflow_may_fall_on_either_side(device):
    x = torch.tensor([1000, 65519.999, 65520.001, 70000], dtype=FP64, device=device).div(1.1).float()

    def verdict(*values):
        return passes(torch.tensor(values, dtype=FP16, device=device), lambda x: x * 1.1, x)

    assert verdict(1000, 65504, 65504, math.inf) and verdict(1000, math.inf, math.inf, math.inf)
    assert not verdict(1000, 65504, math.inf, 65504) and not verdict(math.inf, 65504, math.inf, math.inf)


def test_exp_may_not_overflow_even_if_the_oracle_would(draw):
    def naive(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    x = draw(FP32, 8, 64, scale=60)
    assert passes(x.softmax(-1), naive, x) and not passes(naive(x), naive, x)


def test_nan_and_inf_must_be_where_the_oracle_has_them(device):
    x = torch.tensor([1.5, 2.5, math.nan, math.inf, -math.inf], device=device)
    assert passes(x * 1.1, lambda x: x * 1.1, x)
    for place, value in [(0, math.nan), (0, math.inf), (2, 0), (3, 3e38), (3, math.nan), (4, math.inf)]:
        assert not passes((x * 1.1).index_fill(0, torch.tensor(place, device=device), value), lambda x: x * 1.1, x)


def test_small_values_are_not_judged_by_the_errors_of_large_ones(draw):
    def oracle(x, weight):
        return norm(x.float(), 1).to(x.dtype) * weight

    x, weight = draw(BF16, 64, 256), draw(BF16, 256)
    x[-1], weight[-8:] = 0, 3e-4
    right = oracle(x, weight)
    assert passes(right, oracle, x, weight)
    for spoil in (lambda y: y[-1].fill_(2e-3), lambda y: y[:, -8:].neg_(), lambda y: y.mul_(y.abs() > 3e-3)):
        spoil(wrong := right.clone())
        assert not passes(wrong, oracle, x, weight)
    q, k, v = (draw(BF16, 3, 64, 64) for _ in range(3))
    v[0] *= 0.01
    got = torch.stack([flash(*head) for head in zip(q, k, v, strict=True)])
    assert passes(got, attention, q, k, v)
    got[0] *= 1.05
    assert not passes(got, attention, q, k, v)


@pytest.mark.parametrize("n", [37, 512, 4096])
def test_a_variance_in_one_pass_fails_on_shifted_data(draw, n):
    def oracle(x):
        return functional.layer_norm(x, [n])

    x = draw(FP32, 16, n) + 100
    mean = x.mean(-1, keepdim=True)
    assert passes(oracle(x), oracle, x)
    assert not passes((x - mean) * (x.square().mean(-1, keepdim=True) - mean**2 + 1e-5).rsqrt(), oracle, x)


def test_whole_numbers_add_up_exactly(device):
    x = torch.ones(16384, device=device)
    assert passes(x.sum(), torch.sum, x) and not passes(x[1:].sum(), torch.sum, x)


def test_a_scalar_means_what_it_does_in_torch(draw):
    x = draw(BF16, 256)
    x[:8], x[8:10] = 0.1, torch.tensor([math.inf, -math.inf])
    for formula in (
        lambda x: (x > 0.1).to(x.dtype),
        lambda x: x == 0.1,
        lambda x: x.masked_fill(x < 0, -1e30) == -1e30,
        torch.nan_to_num,
    ):
        assert passes(formula(x), formula, x) and not passes(formula(x).roll(1), formula, x)
    assert passes((x.float() > 0.1).to(BF16), lambda x: (x > 0.1).to(x.dtype), x)
    assert not passes(x, torch.nan_to_num, x)


def test_a_few_ill_conditioned_rows_go_unjudged(draw):
    x, mask = draw(FP32, 32, 64), draw(FP32, 32, 1) * 0
    mask[:4] = -1e9
    result = ruling((x + mask).softmax(-1), lambda x, mask: (x + mask).softmax(-1), x, mask)
    assert not result.lines and 28 * 64 <= result.bounded < 30 * 64


def test_torchs_scaled_matmul_serves_as_an_oracle(draw):
    def oracle(a, b, a_scale, b_scale):
        return torch._scaled_mm(a, b.T, a_scale, b_scale, out_dtype=BF16)

    args = a, b, a_scale, b_scale = draw(FP8, 16, 32), draw(FP8, 16, 32), draw(FP32, 16, 1), draw(FP32, 1, 16)
    right = a.float() @ b.float().T * a_scale * b_scale
    assert passes(right.to(BF16), oracle, *args) and not passes((right * 1.01).to(BF16), oracle, *args)


def test_scaled_mm_is_followed_with_scales_by_row_and_says_so_of_others(draw):
    def oracle(a, b, a_scale, b_scale, recipe=functional.ScalingType.RowWise):
        return functional.scaled_mm(a, b.T, a_scale, recipe, b_scale, recipe)

    args = a, b, a_scale, b_scale = draw(FP8, 16, 32), draw(FP8, 16, 32), draw(FP32, 16, 1), draw(FP32, 1, 16)
    right = a.float() @ b.float().T * a_scale * b_scale
    assert passes(right.to(BF16), oracle, *args) and not passes((right * 1.01).to(BF16), oracle, *args)
    with pytest.raises(CannotFollow, match=r"_scaled_mm_v2.* rounds with these arguments"):
        ruling(right, functools.partial(oracle, recipe=functional.ScalingType.BlockWise1x32), *args)


@pytest.mark.parametrize(
    ("oracle", "plain"),
    [
        (lambda a, b, _: torch.mm(a[0], b[0], out_dtype=FP32), lambda a, b: a[0] @ b[0]),
        (lambda a, b, _: torch.bmm(a, b, out_dtype=FP32), torch.bmm),
        (lambda a, b, _: torch.addmm(a[1], a[0], b[0], out_dtype=FP32, beta=2), lambda a, b: 2 * a[1] + a[0] @ b[0]),
        (lambda a, b, _: functional.grouped_mm(a, b), torch.bmm),
        (
            lambda a, b, ends: functional.grouped_mm(a[0], b, offs=ends),
            lambda a, b: torch.cat([a[0, :8] @ b[0], a[0, 8:] @ b[1]]),
        ),
        (
            lambda a, b, ends: functional.grouped_mm(a, b[0], offs=ends),
            lambda a, b: torch.cat([a[0] @ b[0, :, :8], a[1] @ b[0, :, 8:]], 1),
        ),
        (
            lambda a, b, ends: functional.grouped_mm(a[0], b[0], offs=ends),
            lambda a, b: torch.stack([a[0, :, :8] @ b[0, :8], a[0, :, 8:] @ b[0, 8:]]),
        ),
    ],
)
def test_grouped_products_and_those_with_a_wider_result_are_followed(draw, device, oracle, plain):
    args = a, b, _ = draw(BF16, 2, 32, 32), draw(BF16, 2, 32, 32), torch.tensor([8, 32], device=device).int()
    right = plain(a.float(), b.float())
    assert passes(right, oracle, *args) and not passes(right.to(BF16).float(), oracle, *args)


def test_a_cast_to_fp8_is_followed_as_written_or_not_at_all(draw):
    def oracle(x):
        return (x * 3).to(FP8).float() / 3

    x = draw(FP32, 2048)
    assert passes(oracle(x), oracle, x) and passes(x, oracle, x)
    assert not passes((x * 3).to(torch.float8_e5m2).float() / 3, oracle, x)


def test_float64_kernels_are_held_to_float64(draw):
    a, b = draw(FP64, 8, 512) * 1e200, draw(FP64, 512, 8) * 1.1
    assert passes(a.flip(1) @ b.flip(0), torch.matmul, a, b)
    assert not passes(a @ b.float().double(), torch.matmul, a, b)


def test_complex_outputs(draw):
    x = torch.complex(draw(FP32, 4, 64), draw(FP32, 4, 64))
    assert passes(torch.fft.fft(x) * x, lambda x: torch.fft.fft(x) * x, x)
    assert not passes(torch.fft.fft(x) * x * 1.0001, lambda x: torch.fft.fft(x) * x, x)


def test_an_allowance_as_large_as_the_values_is_no_pass(draw):
    x = draw(FP32, 64)
    with pytest.raises(IllConditioned, match="rounding alone may move an element by"):
        ruling(x, lambda x: (x + 1e8) - 1e8, x)
    assert not passes(x + 1e4, lambda x: (x + 1e8) - 1e8, x)
    assert passes(torch.zeros_like(x), lambda x: x.softmax(0) * 0, x)


@pytest.mark.parametrize(
    ("oracle", "why"),
    [
        (lambda x: torch.from_numpy(np.tanh(x.numpy())), "passes a float tensor to numpy"),
        (lambda x: torch.as_tensor(np.tanh(np.asarray(x))), "passes a float tensor to numpy"),
        (lambda x: torch.tensor([[math.tanh(v) for v in row] for row in x.tolist()]), "Python's numbers"),
        (lambda x: torch.tensor(sum(v.item() for v in x.flatten())).expand(3, 3), "Python's numbers"),
        (torch.linalg.inv, "no model of how aten.linalg_inv_ex"),
    ],
)
def test_an_oracle_that_cannot_be_followed_says_why_and_what_to_write(oracle, why):
    with pytest.raises(CannotFollow, match=f"{why}.*another tolerance"):
        ruling(torch.ones(3, 3), oracle, torch.eye(3))


def test_a_custom_operator_cannot_be_followed():
    @torch.library.custom_op("kernelgate_test::opaque", mutates_args=())
    def opaque(x: torch.Tensor) -> torch.Tensor:
        return x * 1.1

    with pytest.raises(CannotFollow, match="opaque"):
        ruling(torch.ones(3), opaque, torch.ones(3))


def test_it_is_seeded_and_leaves_torchs_generator_alone(draw):
    args = [draw(BF16, rows, 64) for rows in (8, 128, 128)]
    state = torch.get_rng_state()
    margins = {ruling(flash(*args, accumulator=BF16), attention, *args).margin for _ in range(2)}
    assert len(margins) == 1 and torch.get_rng_state().equal(state)


@settings(max_examples=60)
@given(
    st.integers(1, 20000),
    st.sampled_from([BF16, FP16, FP32]),
    st.sampled_from([(0, 1), (4, 1), (0.3, 0), (0, 1e-3)]),
    st.integers(0, 2**31),
)
def test_any_order_of_addition_passes(count, dtype, spread, seed):
    generator = np.random.default_rng(seed)
    x = torch.from_numpy(generator.normal(*spread, (3, count))).to(dtype)
    one_by_one = np.cumsum(generator.permuted(x.float().numpy(), axis=1), 1, dtype=np.float32)[:, -1]
    for total in (torch.from_numpy(one_by_one), x.float().sum(1)):
        assert passes(total, lambda x: x.sum(1), x)


def test_a_cast_rounds_a_subnormal_value_however_few_bits_it_has():
    def oracle(x):
        return (x.float() / 1024).to(FP16).float() * 1024

    x = (torch.randn(4000, generator=torch.Generator().manual_seed(0)) / 64).to(FP16)
    assert passes(oracle(x), oracle, x) and not passes(oracle(x) + 0.002, oracle, x)
