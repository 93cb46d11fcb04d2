import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.tensors.bits import pieces
from kernelgate.tensors.rounding import fma, neighbour, round_once, steps_between

SINGLES = st.floats(width=32, allow_nan=False, allow_infinity=False)


def exactly_rounded(value, dtype):
    """Round a Fraction to nearest, ties to even, with integers alone."""
    limits, size = torch.finfo(dtype), abs(value)
    if not size:
        return 0.0
    power = Fraction(2) ** (size.numerator.bit_length() - size.denominator.bit_length())
    step = max(power if power <= size else power / 2, Fraction(limits.tiny)) * Fraction(limits.eps)
    result = round(size / step) * step
    return (float(result) if result <= Fraction(limits.max) else math.inf) * (1 if value > 0 else -1)


def both(a, b, c, device="cpu"):
    found = fma(*(torch.tensor([value], dtype=torch.float32, device=device) for value in (a, b, c))).item()
    return found, exactly_rounded(Fraction(a) * Fraction(b) + Fraction(c), torch.float32)


@given(SINGLES, SINGLES, SINGLES)
def test_fma_equals_rational_arithmetic(a, b, c):
    found, expected = both(a, b, c)
    assert found == expected


@pytest.mark.parametrize("scale", [2.0**-100, 1.0, 2.0**90])
@pytest.mark.parametrize("sign", [1, -1])
def test_fma_is_right_where_rounding_through_fp64_is_not(device, scale, sign):
    for k in range(1, 40):
        # The product is just short of half a step of c, whose last bit is odd. fp64 makes a tie of that.
        a, b, c = sign * (1 + k * 2.0**-23), (1 - k * 2.0**-23) * 2.0**-24 * scale, sign * (1 + 2.0**-23) * scale
        found, expected = both(a, b, c, device)
        assert found == expected != torch.tensor(a * b + c, dtype=torch.float64).float().item()


def test_fma_keeps_nan_and_inf():
    a, c = torch.tensor([math.inf, math.inf, math.nan, 3e38, 1]), torch.tensor([1, -math.inf, 1, 3e38, -math.inf])
    assert repr(fma(a, torch.ones(5), c).tolist()) == "[inf, nan, nan, inf, -inf]"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e5m2])
@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 500), st.sampled_from([-1, 0, 1]))
def test_a_double_is_rounded_once(dtype, anything, step, nudge):
    near_tie = 1 + (step + 0.5) * torch.finfo(dtype).eps + nudge * 2.0**-40
    found = round_once(torch.tensor([anything, near_tie], dtype=torch.float64), dtype).double().tolist()
    assert found == [exactly_rounded(Fraction(value), dtype) for value in (anything, near_tie)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_every_value_is_one_step_from_its_neighbour(dtype):
    every = torch.arange(256**dtype.itemsize).to(torch.int16 if dtype.itemsize == 2 else torch.uint8).view(dtype)
    values = every.double()[every.double().isfinite()].unique()
    low, high = values[:-1].to(dtype), values[1:].to(dtype)
    assert (steps_between(low, high) == 1).all()
    assert torch.equal(neighbour(low, values[1:]), values[1:])
    assert torch.equal(neighbour(high, values[:-1]), values[:-1])


@given(st.lists(st.integers(0, 6), max_size=4), st.integers(1, 50))
def test_pieces_cover_a_tensor_once_and_in_order(shape, limit):
    tensor = torch.arange(math.prod(shape)).view(shape)
    parts = [tensor[index].flatten().tolist() for index in pieces(shape, limit)]
    assert [value for part in parts for value in part] == list(range(tensor.numel()))
    assert all(0 < len(part) <= limit for part in parts)
