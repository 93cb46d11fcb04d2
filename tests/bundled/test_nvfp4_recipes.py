"""The recipes for vendors' GPU code."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

from kernelgate import formats

EXAMPLE = Path(__file__).parents[2] / "docs/examples/modelopt_nvfp4.yaml"
F = np.float32


@pytest.fixture
def quantize(bundled):
    return bundled("oracles/nvfp4_cuda.py:quantize")


def same(first, second):
    return all(a.view(torch.uint8).equal(b.view(torch.uint8)) for a, b in zip(first, second, strict=True))


def rounded(values, dtype):
    largest = F(ml_dtypes.finfo(dtype).max)
    return values.clip(-largest, largest).astype(dtype)


def transformer_engine(blocks, amax):
    g = F(2688) / amax
    scales = rounded(abs(blocks).max(1, keepdims=True) * (g * (F(1) / F(6))), ml_dtypes.float8_e4m3fn)
    with np.errstate(divide="ignore", over="ignore"):
        return blocks * np.minimum(F(1) / (scales.astype(F) * (F(1) / g)), np.finfo(F).max), scales


def modelopt(blocks, amax):
    d = amax * (F(1) / F(2688))
    scales = abs(blocks).max(1, keepdims=True) / (F(6) * d)
    scales = rounded(np.where(scales == 0, F(1), scales).clip(min=F(2**-9)), ml_dtypes.float8_e4m3fn)
    return (blocks + F(0)) / (scales.astype(F) * d), scales


@pytest.mark.parametrize("steps", [transformer_engine, modelopt])
def test_a_gpu_recipe_against_numpy_where_the_other_recipe_differs(quantize, steps):
    noise = torch.randn(64, 256, generator=torch.Generator().manual_seed(0))
    differences = 0
    for amax in range(128, 256):  # every significand of bf16
        x = (noise * 40).clamp(-amax, amax).bfloat16()
        x[0, 0] = amax
        elements, scales = steps(x.float().numpy().reshape(-1, 16), F(amax))
        codes = torch.from_numpy(rounded(elements, ml_dtypes.float4_e2m1fn).view(np.uint8)).view(x.shape)
        expected = formats.pack_nibbles(codes), torch.from_numpy(scales.view(np.uint8)).view(len(x), -1)
        assert same(quantize(x, None, recipe=f"{steps.__name__}_cuda"), expected)
        differences += not same(quantize(x, None, recipe=steps.__name__), expected)
    assert differences


@pytest.mark.parametrize("global_scale", [1.0, None])
@pytest.mark.parametrize(
    ("recipe", "code"), [("transformer_engine_cuda", 8), ("transformer_engine", 0), ("modelopt_cuda", 0)]
)
def test_negative_zero(quantize, recipe, code, global_scale):
    codes, scales = quantize(torch.full((1, 16), -0.0).bfloat16(), global_scale, recipe=recipe)
    assert formats.unpack_nibbles(codes).unique().tolist() == [code]
    assert scales.float().isfinite().all()


@pytest.mark.parametrize("recipe", ["transformer_engine", "modelopt"])
@pytest.mark.parametrize("shape", [(0, 64), (5, 0), (129, 80)])
def test_under_a_power_of_two_a_gpu_recipe_is_the_other_one(quantize, recipe, shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert same(quantize(x, 0.25, True, f"{recipe}_cuda"), quantize(x, 0.25, True, recipe))


def test_the_bundled_recipes_are_accepted(bundled, quantize):
    x = torch.randn(3, 48, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert same(quantize(x, None, True, "torchao"), bundled("oracles/nvfp4.py:quantize")(x, None, True, "torchao"))
    with pytest.raises(ValueError, match=r"choose from ours, .*, modelopt_cuda, transformer_engine_cuda"):
        quantize(x, None, recipe="theirs")


def test_modelopt_fails_only_on_empty_tensors_and_on_zeros(run):
    pytest.importorskip("modelopt")
    cases = run(EXAMPLE, "--case", "*/cpu/*").cases
    failed = [case["case"] for case in cases if case["result"] != "passed"]
    assert all("/empty/" in case or "data=zeros,global_scale=null" in case for case in failed)
    assert (len(failed), len(cases)) == (8, 103)
