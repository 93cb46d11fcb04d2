"""The rule `distribution` for floats, as in dropout."""

from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelgate
from kernelgate import OneOf
from kernelgate.tolerance import rates
from kernelgate.tolerance.rates import Rates

KERNELS = Path(__file__).parents[1] / "kernels" / "dropout.py"
OWN_GENERATOR = ("torchs", "fused_with_its_own_generator")


@pytest.fixture
def dropout(spec, judge_all):
    def dropout(kernel, oracle="oracle", tolerance="distribution", grad=True, axes=None, inputs=None, device="cpu"):
        tensor = {"shape": ["rows", "n"], "dtype": "dtype"}
        shapes = inputs or {"x": tensor["shape"]}
        path = spec(
            f"dropout.py:{kernel}",
            device,
            oracle=f"{KERNELS}:{oracle}",
            params={"p": 0.1} | ({} if kernel in OWN_GENERATOR else {"seed": 1}),
            grids={"main": {"axes": {"rows": [64], "n": [257], "dtype": ["bfloat16"]} | (axes or {})}},
            inputs={name: tensor | {"shape": shape, "grad": grad} for name, shape in shapes.items()},
            outputs={"y": tensor | {"tolerance": tolerance}},
        )
        return judge_all(path)

    return dropout


@pytest.mark.parametrize("kernel", ["right", "multiplies", "torchs"])
@pytest.mark.parametrize("tolerance", ["distribution", {"distribution": True, "ulp": 2}])
def test_right_dropouts_pass(dropout, passed, kernel, tolerance):
    for verdict in dropout(kernel, tolerance=tolerance, axes={"dtype": ["bfloat16", "float32"]}):
        assert passed(verdict) and {"distribution", "grad"} <= {*verdict.checks}
        assert verdict.judged["x.grad"].elements > 0.99 * 64 * 257


def test_torchs_dropout_passes_on_its_device(dropout, passed, device):
    assert all(map(passed, dropout("torchs", axes={"rows": [3, 300]}, device=device)))


@pytest.mark.parametrize(
    "axes", [{"x.values": ["zero_rows", "tiny", "outliers", "nonfinite"]}, {"p": [0, 0.9]}, {"rows": [0, 1], "n": [1]}]
)
def test_a_right_dropout_passes_at_the_edges(dropout, passed, axes):
    assert all(map(passed, dropout("multiplies", axes=axes)))


@pytest.mark.parametrize(
    ("kernel", "check", "words"),
    [
        ("wrong_rate", "distribution", "draws are candidate 1, where 10.00% is due"),
        ("drops_nothing", "distribution", "0.00% of"),
        ("does_not_rescale", "accuracy", "y: "),
        ("repeats_across_rows", "distribution", "pairs of draws differ"),
        ("repeats_across_blocks", "distribution", "at a distance of 1,024 elements"),
        ("shares_a_draw_between_neighbours", "distribution", "pairs of draws differ"),
        ("keeps_the_last_column", "distribution", "at index 256 of dimension 1"),
        ("ignores_its_seed", "distribution", "Every call gave the same draws"),
        ("backward_with_another_mask", "accuracy", "x.grad: "),
        ("backward_without_a_mask", "accuracy", "x.grad: "),
        ("backward_with_a_fixed_seed", "distribution", "a call with another seed is wrong\nx.grad: "),
    ],
)
def test_wrong_dropouts_fail(dropout, kernel, check, words):
    [verdict] = dropout(kernel)
    assert words in verdict.failures[check], verdict.failures


@pytest.mark.parametrize("kernel", ["fused", "fused_with_its_own_generator", "fused_with_another_mask"])
def test_a_pick_that_rounding_hides_is_not_held_against_a_gradient(dropout, passed, kernel):
    inputs = {"x": ["rows", 16], "w": [16, "n"], "residual": ["rows", "n"]}
    for verdict in dropout(kernel, "fused_oracle", axes={"n": [33], "dtype": ["bfloat16", "float32"]}, inputs=inputs):
        assert "x.grad: " in verdict.failures["accuracy"] if "another" in kernel else passed(verdict)


@pytest.mark.parametrize("kernel", ["fused", "fused_with_another_mask"])
def test_a_gradient_is_judged_though_every_row_hides_a_pick(dropout, passed, kernel):
    inputs = {"x": ["rows", 16], "w": [16, "n"], "residual": ["rows", "n"]}
    [verdict] = dropout(kernel, "fused_oracle", axes={"rows": [2], "n": [8192]}, inputs=inputs)
    assert verdict.failures if "another" in kernel else passed(verdict) and verdict.judged["x.grad"].elements == 32


@pytest.mark.parametrize("kernel", ["multiplies", "does_not_rescale"])
def test_without_rates_an_element_is_held_to_its_nearest_candidate(dropout, passed, kernel):
    [verdict] = dropout(kernel, "without_rates", {"one_of": True, "ulp": 2}, False, {"dtype": ["float32"]})
    assert passed(verdict) if kernel == "multiplies" else "ulp: 2" in verdict.failures["accuracy"]


@pytest.mark.parametrize(
    ("oracle", "tolerance", "words"),
    [("oracle", "one_of", "need the rule `distribution`"), ("without_rates", "distribution", "OneOf(..., rates=...)")],
)
def test_rates_and_the_rule_need_each_other(dropout, oracle, tolerance, words):
    assert words in dropout("right", oracle, tolerance)[0].error


@pytest.mark.parametrize("shares", [[0.5], [0.5, 0.6], [1.5, -0.5], [float("nan"), 1]])
def test_rates_are_chances(shares):
    with pytest.raises(ValueError, match="a rate for each candidate"):
        OneOf(torch.ones(1), torch.zeros(1), rates=shares)


def test_check_judges_a_dropout_with_its_own_generator():
    def oracle(x):
        return OneOf(x / 0.75, torch.zeros_like(x), rates=(0.75, 0.25))

    x = torch.randn(64, 65, generator=torch.Generator().manual_seed(0)).requires_grad_()
    kernelgate.check(lambda x: torch.dropout(x, 0.25, True), oracle, (x,), tolerance="distribution")
    with pytest.raises(AssertionError, match=r"where 25\.00% is due"):
        kernelgate.check(lambda x: x * (torch.rand_like(x) > 0.3) / 0.75, oracle, (x,), tolerance="distribution")
    with pytest.raises(AssertionError, match=r"x\.grad"):
        kernelgate.check(
            lambda x: torch.dropout(x.detach(), 0.25, True) + (x - x.detach()), oracle, (x,), tolerance="distribution"
        )


def margin(shape, shares, calls, seed):
    generator = torch.Generator().manual_seed(seed)
    candidates = torch.randn(len(shares), *shape, generator=generator)
    picks = torch.multinomial(torch.tensor(shares), calls * candidates[0].numel(), True, generator=generator)
    rule = Rates("y", OneOf(*candidates, rates=shares), torch.float32)
    return rule.judge(candidates.gather(0, picks.view(calls, *shape))).margin


@settings(max_examples=100)
@given(
    shape=st.lists(st.integers(1, 12), max_size=3),
    shares=st.sampled_from([[0.9, 0.1], [0.5, 0.5], [1e-4, 0.9999], [0.2, 0.3, 0.5], [1.0]]),
    calls=st.integers(4, 32),
    seed=st.integers(0, 2**31),
)
def test_right_draws_pass(shape, shares, calls, seed):
    assert margin(shape, shares, calls, seed) < 1


def test_false_alarms_are_no_commoner_than_stated(monkeypatch):
    monkeypatch.setattr(rates, "FALSE_ALARMS", 0.2)
    margins = [margin([8, 16], [0.8, 0.2], 8, seed) for seed in range(200)]
    assert sum(each > 1 for each in margins) <= 0.2 * len(margins) and max(margins) > 0.6


def test_a_mask_that_repeats_only_far_apart_is_seen():
    x = torch.ones(2**19)
    kept = torch.rand(4, 2**18, generator=torch.Generator().manual_seed(0)).repeat(1, 2) > 0.5
    rule = Rates("y", OneOf(x, 0 * x, rates=(0.5, 0.5)), torch.float32)
    assert "at a distance of 262,144 elements" in rule.judge(x * kept).problem
