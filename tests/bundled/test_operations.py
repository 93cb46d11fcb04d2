"""The bundled specs against a kernel that is nearly right, and the bundled kernels against bad arguments."""

import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

EVENLY_SPACED = """
    import torch
    from kernelgate import formats

    def quantize(x):
        blocks = x.float().unflatten(1, (-1, 16))
        amax = blocks.abs().amax(2, keepdim=True)
        codes = (blocks.abs() / amax * 6).round().to(torch.uint8) | blocks.signbit().to(torch.uint8) << 3
        return formats.pack_nibbles(codes.flatten(1)), formats.encode_e4m3(amax[..., 0] / 6)
"""


def test_nvfp4_fails_an_evenly_spaced_grid_whose_cosine_passes(write, run):
    kernel = f"{write('even.py', EVENLY_SPACED)}:quantize@cpu"
    [case] = run("nvfp4_quantize", "--kernel", kernel, "--case", "*/shapes/rows=128,columns=512,data=normal").cases
    assert case["failed_checks"] == "accuracy"
    assert float(case["output.codes.match_rate"]) < 0.2
    assert float(case["output.scales.match_rate"]) == 1
    assert 0.95 < float(case["output.round_trip.cosine"]) < float(case["output.round_trip.oracle_cosine"])
    assert re.search(r"round_trip passes: the cosine is 0\.9\d+, which meets the rule cosine: 0\.95", case["text"])


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        ("nvfp4.py:quantize", (torch.zeros(1, 24).bfloat16(), 1.0), "multiple of 16"),
        ("nvfp4.py:quantize", (torch.zeros(1, 16).bfloat16(), 0.0), "positive"),
        ("affine_quantize.py:quantize", (torch.zeros(4).bfloat16(), 1, 0), "x must be"),
        ("patchify.py:normalize_and_patchify", (*[torch.zeros(1, 1, 1, 1)] * 3, 4, 6, 8), "whole patches"),
        ("rope.py:apply_fused_qk_complex_rope_inplace", (*[torch.zeros(1, 1, 3)] * 2, None), "even"),
        ("dcnv4.py:dcnv4_forward", (*[torch.zeros(1, 1, 1, 8)] * 2, 3, 3, *[1] * 7, 8, 1, 1, 0), "offset_mask must"),
        ("dcnv4_strip.py:DCNv4Strip", (64, 9, "x", 4), "orientation"),
    ],
)
def test_a_kernel_refuses_what_is_outside_its_contract(bundled, function, arguments, words):
    with pytest.raises(ValueError, match=words):
        bundled(f"kernels/cuda/{function}")(*arguments)


@pytest.mark.slow
def test_the_walk_through_works_as_written(write, command):
    page = (Path(__file__).parents[2] / "docs/own-spec.md").read_text()
    files = dict(re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL))
    assert len(files["rmsnorm.yaml"].splitlines()) <= 30
    for name, text in files.items():
        write(name, text)
    outcomes = [command(*line.split()) for line in re.findall(r"^kernelgate .*", page, re.MULTILINE)]
    assert [outcome.status for outcome in outcomes] == [5, 0, 0, 0, 1, 0, 0, 0], "".join(
        item.output for item in outcomes
    )
    assert "accuracy failed" in outcomes[4].output and outcomes[6].output.startswith("SHIP")


@given(st.floats(2.0**-120, 2.0**100, width=32), st.sampled_from(["ties", "sweep", "scale_ties"]))
def test_nvfp4s_shortcut_for_division_gives_the_oracles_codes_at_any_scale(bundled, global_scale, pattern):
    noise = torch.randn(24, 256, generator=torch.Generator().manual_seed(0)).bfloat16()
    x = bundled("oracles/nvfp4_data.py:with_pattern")(noise, pattern, global_scale)
    ours, right = (bundled(f"{f}/nvfp4.py:quantize")(x, global_scale) for f in ("kernels/cuda", "oracles"))
    assert torch.equal(ours[0], right[0]) and torch.equal(ours[1].view(torch.uint8), right[1].view(torch.uint8))


def test_dcnv4_with_an_infinite_weight_takes_nothing_from_outside_the_image(bundled):
    offsets = torch.tensor([0.5, 0.5, torch.inf, 0, 0, 0, 0, 0]).view(1, 1, 1, 8)
    y = bundled("kernels/cuda/dcnv4.py:dcnv4_forward")(
        torch.ones(1, 1, 1, 8), offsets, 1, 1, 1, 1, 0, 0, 1, 1, 1, 8, 1, 1, 0
    )
    assert (y == torch.inf).all()
