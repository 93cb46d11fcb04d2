"""The figures of a comparison never make a failure look like a pass."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.model.errors import told_from
from kernelgate.tolerance.comparison import compare
from kernelgate.tolerance.expected import Expected


def figures(got, answer, **rules):
    got, answer = torch.tensor(got), torch.tensor(answer)
    return compare(got, Expected.of("y", answer, tuple(got.shape), got.dtype, rules, got.device), rules).figures


@pytest.mark.parametrize("rules", [{"exact": True}, {"atol": 9}, {"cosine": 0.5}], ids=str)
@pytest.mark.parametrize(("got", "due"), [(math.nan, 2.0), (math.inf, 2.0), (2.0, math.inf), (-math.inf, math.inf)])
def test_a_wrong_nan_or_inf_is_an_infinite_error(got, due, rules):
    found = figures([1.0, got], [1.0, due], **rules)
    assert found["max_error"] == found["relative_l2"] == math.inf and math.isnan(found["cosine"])


def test_nan_and_inf_that_the_oracle_has_too_are_no_error():
    assert figures([1.5, math.nan, math.inf], [1.0, math.nan, math.inf], atol=0.1)["max_error"] == 0.5


@given(st.floats(0.99, 1.01) | st.floats(min_value=0))
def test_a_rounded_margin_stays_on_its_side_of_the_limit(margin):
    shown = float(told_from(margin))
    assert (shown > 1, shown < 1) == (margin > 1, margin < 1)


def test_a_margin_has_no_more_digits_than_that_takes():
    assert [told_from(margin) for margin in (1.00312, 0.99961, 1, 0.123456)] == ["1.003", "0.9996", "1", "0.123"]
