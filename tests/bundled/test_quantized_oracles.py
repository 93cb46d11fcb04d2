"""The oracles of quantizing, 4-bit weights and cache writes, against numpy, ml_dtypes and plain loops."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from kernelgate.tensors.rounding import round_once

FORMATS = {
    torch.float8_e4m3fn: (448, lambda values: values.astype(ml_dtypes.float8_e4m3fn)),
    torch.float8_e5m2: (57344, lambda values: values.astype(ml_dtypes.float8_e5m2)),
    torch.int8: (127, np.rint),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
@pytest.mark.parametrize("fusion", ["none", "rms_norm", "add_rms_norm", "swiglu"])
@pytest.mark.parametrize(
    ("scaling", "size", "use_ue8m0"),
    [("token", 24, False), ("tensor", 24, False), ("static", 24, False), ("group", 8, False), ("group", 8, True)],
)
def test_fp8_quantize(bundled, dtype, fusion, scaling, size, use_ue8m0):
    (largest, rounded), (x, other), weight = FORMATS[dtype], torch.randn(2, 5, 24), torch.randn(24)
    given = {
        "scale": torch.tensor([[1 / largest]]) if scaling == "static" else None,
        "weight": weight if "norm" in fusion else None,
        "residual": other if fusion == "add_rms_norm" else None,
        "up": other if fusion == "swiglu" else None,
    }
    options = {"eps": 0.1, "scaling": scaling, "group_size": size, "use_ue8m0": use_ue8m0, "largest": largest}
    q, scales, total = bundled("oracles/scaled_quantize.py:quantize")(x, **given, **options)

    values = x + other if fusion == "add_rms_norm" else x
    assert_close(total, values)
    if "norm" in fusion:
        values = torch.nn.functional.rms_norm(values, [24], weight, 0.1)
    values = (torch.nn.functional.silu(x) * other if fusion == "swiglu" else values).numpy()
    for row, start in itertools.product(range(5), range(0, 24, size)):
        group = values[row, start : start + size]
        greatest = {"tensor": abs(values).max(), "static": 1}.get(scaling, abs(group).max())
        scale = 2.0 ** math.ceil(math.log2(greatest / largest)) if use_ue8m0 else greatest / largest
        assert scales[row % len(scales), start // size].item() == pytest.approx(scale, rel=1e-6)
        wanted = rounded((group / scale).clip(-128 if dtype == torch.int8 else -largest, largest))
        assert round_once(q, dtype)[row, start : start + size].tolist() == wanted.astype(float).tolist()


def test_each_code_is_judged_as_it_is_or_as_restored(bundled):
    q = torch.tensor([[127, -127, -128, 5], [127, -127, -128, 5]], dtype=torch.int8)
    arguments = q, torch.tensor([[1e-2], [1e-5]]), 127, False
    free, fixed = (bundled(f"oracles/scaled_quantize.py:{name}_codes")(*arguments) for name in ("free", "fixed"))
    assert free.tolist() == [[False, False, True, False], [True] * 4]
    assert fixed.tolist() == [[False, True, False, True], [False] * 4]


@pytest.mark.parametrize("kind", ["symmetric", "zeros", "act_order", "levels"])
def test_w4a16_gemm(bundled, kind):
    a, scales, bias = torch.randn(3, 16), torch.rand(4, 5), torch.randn(5)
    codes, zeros = (torch.randint(16, (rows, 5), dtype=torch.uint8) for rows in (16, 4))
    zeros = zeros if kind in ("zeros", "act_order") else None
    g_idx = bundled("oracles/w4a16.py:shuffled_groups")(torch.rand(16), 4) if kind == "act_order" else None
    levels = torch.randn(16).tolist() if kind == "levels" else None
    wanted = bias.repeat(3, 1)
    for k, n in itertools.product(range(16), range(5)):
        code, group = int(codes[k, n]), k // 4 if g_idx is None else g_idx[k]
        level = levels[code] if levels else code - (8 if zeros is None else int(zeros[group, n]))
        wanted[:, n] += a[:, k] * level * scales[group, n]
    assert_close(bundled("oracles/w4a16.py:w4a16_gemm")(a, codes, scales, zeros, bias, g_idx, 4, levels), wanted)
    assert g_idx is None or (g_idx.bincount().tolist() == [4] * 4 and (g_idx.diff() < 0).any())


def test_codes_are_packed_as_gptq_packs_them(bundled):
    codes = torch.tensor([[1, 2, 3, 4, 5, 6, 7, 15, *[0] * 7, 7]], dtype=torch.uint8).T
    assert bundled("oracles/w4a16.py:pack")(codes).view(torch.uint32).tolist() == [[0xF7654321], [0x70000000]]


@pytest.mark.parametrize("scales", [None, [0.002], [0.002, 0.01]])
def test_kv_cache_write(bundled, scales):
    dtype = torch.float8_e4m3fn if scales else torch.bfloat16
    new, caches, slots = torch.randn(2, 4, 2, 8).bfloat16(), torch.randn(2, 3, 4, 2, 8).to(dtype), [9, -1, 0, 6]
    both = [torch.tensor(scales), 2 * torch.tensor(scales)] if scales else [None, None]
    wanted = caches.float().numpy()
    for which, (token, slot), head in itertools.product(range(2), enumerate(slots), range(2)):
        values = new[which, token, head].float().numpy()
        if scales:
            scale = both[which][head % len(scales)].numpy()
            values = (values / scale).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
        if slot != -1:
            wanted[which, slot // 4, slot % 4, head] = values
    written = bundled("oracles/kv_cache.py:write")(*new, *caches, torch.tensor(slots), *both)
    assert [round_once(cache, dtype).tolist() for cache in written] == wanted.tolist()


@given(
    tokens=st.integers(0, 100),
    page_size=st.sampled_from([1, 16, 48]),
    order=st.sampled_from(["scattered", "runs"]),
    padding=st.sampled_from(["none", "tail", "scattered", "all"]),
)
def test_slots_are_distinct_and_in_the_cache(bundled, tokens, page_size, order, padding):
    capacity = (math.ceil(tokens * 1.5 / page_size) + 3) * page_size
    slots = bundled("oracles/kv_cache.py:slots")(tokens, page_size, order, padding, torch.rand(2, capacity)).tolist()
    real = [slot for slot in slots if slot != -1]
    assert len(slots) == tokens and len(set(real)) == len(real) and set(real) <= set(range(capacity))
    assert len(real) == {"none": tokens, "all": 0}.get(padding, len(real))
    if order == "runs" and padding == "none":
        assert all(b == a + 1 or (a + 1) % page_size == b % page_size == 0 for a, b in itertools.pairwise(slots))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("e4m3", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2), ("e2m1", ml_dtypes.float4_e2m1fn)],
)
@pytest.mark.parametrize("data", ["normal", "ties", "scales"])
def test_mx_scales_that_are_rounded_up(bundled, name, dtype, data):
    x = bundled("oracles/microscaling_data.py:make")(torch.randn(270, 32), data, name, True)
    codes, scales = bundled("oracles/microscaling.py:quantize")(x, name, True)
    elements, largest = bundled("oracles/microscaling.py:elements")(codes, name), float(ml_dtypes.finfo(dtype).max)
    for block, scale, got in zip(x.double().numpy(), scales[:, 0].tolist(), elements.tolist(), strict=True):
        greatest = abs(block).max()
        least = next(power for power in range(-127, 128) if greatest <= largest * 2.0**power)
        assert scale == least + 127
        assert got == (block / 2.0**least).astype(dtype).astype(float).tolist()


@pytest.mark.parametrize(("size", "dtype"), [(32, torch.float8_e8m0fnu), (16, torch.float8_e4m3fn)])
def test_scaled_gemm_in_small_blocks(bundled, size, dtype):
    a, b = (torch.randn(shape).to(torch.float8_e4m3fn) for shape in ((3, 80), (80, 5)))
    scale_a, scale_b = (torch.rand(shape).to(dtype) for shape in ((3, -(-80 // size)), (-(-80 // size), 5)))
    wanted = sum(
        a.float()[:, k, None] * b.float()[k] * scale_a.float()[:, k // size, None] * scale_b.float()[k // size]
        for k in range(80)
    )
    assert_close(bundled("oracles/gemm.py:scaled_gemm")(a, b, scale_a, scale_b, "block", size, 1), wanted)
