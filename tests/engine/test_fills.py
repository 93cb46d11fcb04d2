import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.engine.data.fills import POOL, fill
from kernelgate.spec.plans import TensorPlan
from kernelgate.spec.vocabulary import DTYPES
from kernelgate.tensors.bits import bits


def draw(dtype, name, *arguments, shape=(4096,), device="cpu"):
    return fill(TensorPlan(None, shape, dtype, (name, arguments)), 0, torch.device(device))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["normal", "uniform", "bits", "zeros", "edges"])
def test_every_fill_suits_every_dtype_and_gives_the_same_bits_on_every_device(device, dtype, name):
    for shape in [(), (0, 3), (5, 3)]:
        tensor = draw(dtype, name, shape=shape, device=device)
        assert (tensor.shape, tensor.dtype) == (shape, getattr(torch, dtype))
        assert torch.equal(bits(tensor).cpu(), bits(draw(dtype, name, shape=shape)))


@given(st.sampled_from(["bfloat16", "float16", "float8_e4m3fn", "float32"]), st.floats(-4, 4), st.floats(0.6, 4))
def test_uniform_stays_in_its_range_after_rounding(dtype, low, width):
    values = draw(dtype, "uniform", low, low + width).double()
    assert low <= values.min() <= values.max() < low + width


def test_fills_hold_what_they_promise():
    assert draw("int8", "uniform", -2, 3).unique().tolist() == [-2, -1, 0, 1, 2]
    assert len(draw("uint8", "bits").unique()) == 256
    assert draw("int64", "values", 2**62 + 1, 2, shape=(3,)).tolist() == [2**62 + 1, 2, 2**62 + 1]
    normal = draw("float32", "normal", 5, 2)
    assert (normal.mean().item(), normal.std().item()) == pytest.approx((5, 2), abs=0.1)
    edges = draw("float16", "edges")
    assert edges.isfinite().all()
    assert {"65504.0", "-65504.0", "0.0", "-0.0", repr(2.0**-24), "2.5"} <= set(map(repr, edges.tolist()))
    assert sorted(map(repr, draw("float32", "nonfinite", shape=(3,)).tolist())) == ["-inf", "inf", "nan"]


def test_a_large_tensor_does_not_repeat_itself(device):
    rows = draw("uint8", "bits", shape=(4, POOL), device=device)
    assert (rows[1:] == rows[0]).float().mean() < 0.01
    assert torch.equal(rows.cpu(), draw("uint8", "bits", shape=(4, POOL)))
