"""The bundled oracles against code that shares nothing with them."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.functional import grid_sample

from kernelgate import formats
from kernelgate.tolerance.comparison import compare
from kernelgate.tolerance.expected import Expected

PATTERNS = [None, "zero_blocks", "sweep", "ties", "scale_ties", "outlier"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def problem(got, answer, **rules):
    return compare(got, Expected.of("y", answer, tuple(got.shape), got.dtype, rules, got.device), rules).problem


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("global_scale", [1.0, 0.37, 3.0, 2.0**-7])
def test_the_torchao_recipe_gives_torchaos_bits(bundled, pattern, global_scale):
    torchao = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    x = bundled("oracles/nvfp4_data.py:with_pattern")(torch.randn(48, 528).bfloat16(), pattern, global_scale)
    scales, codes = torchao.nvfp4_quantize(x, 16, torch.tensor(global_scale))
    ours = bundled("oracles/nvfp4.py:quantize")(x, global_scale, swizzled=True, recipe="torchao")
    assert torch.equal(ours[0], codes)
    assert torch.equal(ours[1].view(torch.uint8).flatten(), torchao.to_blocked(scales).view(torch.uint8).flatten())


@pytest.mark.parametrize("pattern", PATTERNS)
def test_our_recipe_against_numpy_and_ml_dtypes(bundled, pattern):
    x = bundled("oracles/nvfp4_data.py:with_pattern")(torch.randn(48, 528).bfloat16(), pattern, 0.37)
    blocks, d = x.float().numpy().reshape(-1, 16), np.float32(0.37)
    scales = np.minimum(abs(blocks).max(1, keepdims=True) / (np.float32(6) * d), 448).astype(ml_dtypes.float8_e4m3fn)
    divisor = np.where(scales == 0, np.float32("inf"), scales.astype(np.float32) * d)
    codes, ours = bundled("oracles/nvfp4.py:quantize")(x, 0.37)
    assert ours.view(torch.uint8).numpy().tobytes() == scales.tobytes()
    assert (
        formats.unpack_nibbles(codes).numpy().tobytes() == (blocks / divisor).astype(ml_dtypes.float4_e2m1fn).tobytes()
    )


@pytest.mark.parametrize(
    ("recipe", "zero_block_scale", "tiny_block_scale", "negative_zero"),
    [("ours", 0, 0, 8), ("torchao", 2**-6, 2**-6, 8), ("modelopt", 1, 2**-9, 0), ("transformer_engine", 0, 0, 0)],
)
def test_where_the_recipes_differ(bundled, recipe, zero_block_scale, tiny_block_scale, negative_zero):
    x = torch.zeros(3, 16).bfloat16()
    x[1, 0], x[2, :3] = 1e-6, torch.tensor([6, -0.0, -0.01])
    codes, scales = bundled("oracles/nvfp4.py:quantize")(x, 1.0, recipe=recipe)
    assert scales.float().flatten().tolist() == [zero_block_scale, tiny_block_scale, 1]
    assert formats.unpack_nibbles(codes)[2, :3].tolist() == [7, negative_zero, 8]
    codes, scales = bundled("oracles/nvfp4.py:quantize")(x * 0, None, recipe=recipe)
    assert (bundled("oracles/nvfp4.py:dequantize")(codes, scales, x * 0, None) == 0).all()


def test_the_ties_pattern_holds_every_midpoint_under_every_scale(bundled):
    x = bundled("oracles/nvfp4_data.py:with_pattern")(torch.randn(48, 528).bfloat16(), "ties", 1.0)
    scales = bundled("oracles/nvfp4.py:quantize")(x, 1.0)[1].float().repeat_interleave(16, 1)
    for midpoint in (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5):
        assert len(scales[x.float().abs() == midpoint * scales].unique()) == 126


def sampled(value, offset_mask, kh, kw, sh, sw, ph, pw, dh, dw, group, scale, remove_center):
    """DCNv4 on torch's grid_sample, in the dtype of its inputs."""
    (n, height, width, _), (_, out_h, out_w, _) = value.shape, offset_mask.shape
    taps = torch.cartesian_prod(torch.arange(kw) * dw, torch.arange(kh) * dh)
    taps = taps[torch.arange(kh * kw) != (kw // 2 * kh + kh // 2 if remove_center else -1)]
    k = len(taps)
    fields = offset_mask[..., : 3 * group * k].reshape(n, out_h * out_w, group, 3 * k).transpose(1, 2).flatten(0, 1)
    centre = torch.tensor([dw * (kw - 1) // 2, dh * (kh - 1) // 2])
    origins = torch.cartesian_prod(torch.arange(out_h) * sh - ph, torch.arange(out_w) * sw - pw).flip(1) + centre
    points = origins[:, None] + (taps - centre + fields[..., : 2 * k].unflatten(2, (k, 2))) * scale
    images = value.unflatten(3, (group, -1)).permute(0, 3, 4, 1, 2).flatten(0, 1)
    samples = grid_sample(images, (2 * points + 1) / torch.tensor([width, height]) - 1, align_corners=False)
    return (samples * fields[:, None, :, 2 * k :]).sum(3).reshape(n, -1, out_h, out_w).permute(0, 2, 3, 1)


@pytest.mark.parametrize("remove_center", [0, 1])
@pytest.mark.parametrize("window", [(3, 3, 1, 1, 1, 1, 1, 1), (1, 9, 1, 1, 0, 4, 1, 1), (2, 4, 2, 3, 1, 2, 3, 1)])
def test_dcnv4_against_grid_sample(bundled, window, remove_center):
    kh, kw, sh, sw, ph, pw, dh, dw = window
    out = ((9 + 2 * ph - dh * (kh - 1) - 1) // sh + 1, (11 + 2 * pw - dw * (kw - 1) - 1) // sw + 1)
    value, offset_mask = torch.randn(2, 9, 11, 12), torch.randn(2, *out, 88) * 2
    answer = bundled("oracles/dcnv4.py:reference")(value, offset_mask, *window, 3, 1.25, remove_center)
    theirs = sampled(value.double(), offset_mask.double(), *window, 3, 1.25, remove_center)
    torch.testing.assert_close(answer.value, theirs.float(), rtol=2e-7, atol=1e-12)
    # The bound is tight enough to tell fp32 from fp16, even if only the offsets are narrowed.
    assert problem(theirs.float(), answer, bound=1) is None
    assert problem(sampled(value, offset_mask.half().float(), *window, 3, 1.25, remove_center), answer, bound=1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_rope_against_torchs_complex_product(bundled, dtype):
    q, k = torch.randn(2, 64, 5, 72).to(dtype)
    freqs = torch.polar(torch.ones(64, 36), torch.randn(64, 36))
    for heads, answer in zip((q, k), bundled("oracles/rope.py:reference")(q, k, freqs), strict=True):
        product = torch.view_as_complex(heads.float().unflatten(2, (-1, 2))) * freqs[:, None]
        assert problem(torch.view_as_real(product).flatten(2).to(dtype), answer, one_of=1) is None
        assert problem(heads, answer, one_of=1)


def test_affine_quantize_against_numpys_fp16(bundled):
    x = torch.cat([torch.tensor([2.801]), torch.rand(100_000) * 160 - 80])
    theirs = np.rint(x.numpy().astype("f2") * np.float16(2) + np.float16(0.9)).clip(-128, 127)
    assert bundled("oracles/affine_quantize.py:reference")(x, 2.0, 0.9).tolist() == theirs.tolist()
    assert (theirs[0], bundled("oracles/affine_quantize.py:in_fp32")(x, 2.0, 0.9)[0]) == (6, 7)


def test_patchify_against_unfold(bundled):
    image = torch.randn(2, 3, 7, 10)
    theirs = torch.nn.functional.unfold(torch.nn.functional.pad(image, (0, 2, 0, 1)), 4, stride=4)
    assert torch.equal(bundled("oracles/patchify.py:reference")(image, 1, 0, 4, 8, 12).a.flatten(2), theirs.mT)
