"""The rule `distribution`, and the check of the same name."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate import Distribution
from kernelgate.cases.expansion import expand
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.spec import loading
from kernelgate.tolerance import distributions
from kernelgate.tolerance.distributions import Chances

CPU = torch.device("cpu")


def chances(least, most=None):
    return Chances("token", Distribution(least, most), tuple(least.shape[:-1]), CPU)


def draws(probabilities, calls, seed=0):
    return torch.multinomial(probabilities, calls, True, generator=torch.Generator().manual_seed(seed)).T


def logits(rows, size, seed=0):
    return torch.randn(rows, size, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@settings(max_examples=60)
@given(
    rows=st.integers(1, 50),
    size=st.integers(1, 300),
    calls=st.integers(1, 128),
    sharpness=st.sampled_from([0, 0.1, 1, 30]),
    has_ties=st.booleans(),
    seed=st.integers(0, 2**31),
)
def test_a_right_sampler_passes(rows, size, calls, sharpness, has_ties, seed):
    scores = logits(rows, size, seed) * sharpness
    due = (scores.round() if has_ties else scores).softmax(1)
    margin, problem = chances(due).judge(draws(due, calls, seed))
    assert problem is None and margin < 1


def test_false_alarms_are_no_commoner_than_stated(monkeypatch):
    """The real rate is too small to count, so this asks the same bound for one in five."""
    monkeypatch.setattr(distributions, "FALSE_ALARMS", 0.2)
    due = logits(16, 20).softmax(1)
    rule = chances(due)
    margins = [rule.judge(draws(due, 32, seed)).margin for seed in range(400)]
    assert sum(margin > 1 for margin in margins) <= 0.2 * len(margins)
    assert max(margins) > 0.7  # nor is the bound so loose that it says nothing


def without_the_last(scores):
    return scores.index_fill(1, torch.tensor([scores.shape[1] - 1]), -math.inf)


@pytest.mark.parametrize(
    ("bias", "words"),
    [
        (lambda scores: scores / 1.1, "likeliest"),
        (lambda scores: scores.masked_fill(scores == scores.amin(1, keepdim=True), -math.inf), "least likely"),
        (without_the_last, "among the indices"),
        (lambda scores: scores + 0.2 * (torch.arange(61) % 8 == 3), "leave 3 when divided by 8"),
    ],
)
def test_a_small_bias_fails_and_is_described(bias, words):
    scores = logits(1024, 61)
    margin, problem = chances(scores.softmax(1)).judge(draws(bias(scores).softmax(1), 64))
    assert margin > 1 and words in problem


@pytest.mark.parametrize("token", [-1, 2, 3])
def test_one_draw_with_no_chance_fails(token):
    margin, problem = chances(torch.tensor([[0.5, 0.5, 0]])).judge(torch.tensor([[0], [token]]))
    assert margin == math.inf and f"1 of 2 draws have no chance at all, such as {token}" in problem


@pytest.mark.parametrize(("first", "passes"), [(0.3, True), (0.45, True), (0.6, True), (0.25, False), (0.65, False)])
def test_anything_between_the_bounds_is_right(first, passes):
    rule = chances(torch.tensor([[0.3, 0.4]]), torch.tensor([[0.6, 0.7]]))
    assert (rule.judge(draws(torch.tensor([[first, 1 - first]]), 2**15)).problem is None) == passes


def test_a_row_that_the_oracle_leaves_undefined_is_not_judged():
    rule = chances(torch.tensor([[math.nan, math.nan], [1, 0]]))
    assert rule.judge(torch.tensor([[7, 0]])).problem is None
    assert rule.judge(torch.tensor([[0, 1]])).problem


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Distribution(torch.ones(2, 3)), "add up to 1"),
        (Distribution(torch.tensor([[1.5, -0.5]] * 2)), "add up to 1"),
        (Distribution(torch.ones(2)), "one dimension more"),
        (Distribution([[1.0], [1.0]]), "not list"),
    ],
)
def test_an_oracles_mistake_is_named(answer, words):
    with pytest.raises(OracleError, match=words):
        Chances("token", answer, (2,), CPU)


def test_for_integers_the_rule_stands_alone(spec):
    tolerance = {"distribution": True, "lsb": 1}
    path = spec("values.py:returns", outputs={"y": {"shape": ["rows"], "dtype": "int64", "tolerance": tolerance}})
    with pytest.raises(SpecError, match="for an output of integers"):
        expand(loading.load(path))[0].plan()


SAMPLERS = """
    import torch

    def _best_and_rank(logits, k, generator):
        best = logits.float().topk(k)
        return best, torch.multinomial(best.values.softmax(1), 1, generator=generator)

    def seeded(logits, k, seed):
        best, rank = _best_and_rank(logits, k, torch.Generator().manual_seed(seed))
        return best.indices.gather(1, rank).flatten()

    def unseeded(logits, k):
        best, rank = _best_and_rank(logits, k, None)
        return best.indices.gather(1, rank).flatten()

    def finds_the_token_by_its_logit(logits, k, seed):
        best, rank = _best_and_rank(logits, k, torch.Generator().manual_seed(seed))
        return logits.float().eq(best.values.gather(1, rank)).byte().argmax(1)

    def ignores_its_seed(logits, k, seed):
        return seeded(logits, k, 0)
"""


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ("seeded", None),
        ("unseeded", None),
        ("finds_the_token_by_its_logit", "equally likely choices"),
        ("ignores_its_seed", "Every call gave the same draws"),
    ],
)
def test_the_bundled_spec_judges_samplers(write, judge_all, kernel, words):
    write("samplers.py", SAMPLERS)
    text = f"""
        version: 1
        extends: sampling
        implementations:
          mine: {{call: samplers.py:{kernel}, device: cpu, where: rows == 1024 and top == 5 and p == 1}}
    """
    verdicts = judge_all(write("mine.yaml", text))
    assert all("distribution" in verdict.checks or verdict.failures for verdict in verdicts)
    messages = [finding.message for verdict in verdicts for finding in verdict.findings]
    assert any(words in message for message in messages) if words else (verdicts and not messages), messages
