"""Grouped routing, joint sampling and top-k: their oracles against plain loops, and what they let a kernel choose."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st


def route_one(logits, bias, scoring_func, size, kept, k):
    """Gives each chosen expert's score. A group has `size` experts."""
    total = sum(map(math.exp, logits))
    scores = [math.exp(x) / total if scoring_func == "softmax" else 1 / (1 + math.exp(-x)) for x in logits]
    merits = [score + own for score, own in zip(scores, bias, strict=True)] if bias else scores
    groups = [range(start, start + size) for start in range(0, len(logits), size)]
    groups.sort(key=lambda group: sum(sorted(merits[expert] for expert in group)[-2 if bias else -1 :]))
    experts = sorted((expert for group in groups[-kept:] for expert in group), key=merits.__getitem__)
    return {expert: scores[expert] for expert in experts[-k:]}


@pytest.mark.parametrize("scoring_func", ["softmax", "sigmoid"])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("groups", "kept"), [(1, 1), (6, 2)])
def test_routing_agrees_with_a_loop(bundled, scoring_func, has_bias, groups, kept):
    torch.manual_seed(0)
    logits, bias = torch.randn(20, 24), torch.randn(24) / 4 - 2 if has_bias else None
    weights, indices = bundled("oracles/routing.py:route")(logits, 5, True, scoring_func, bias, groups, kept, 2.5)
    for row, own, experts in zip(logits.tolist(), weights.tolist(), indices.tolist(), strict=True):
        scores = route_one(row, has_bias and bias.tolist(), scoring_func, 24 // groups, kept, 5)
        wanted = {expert: 2.5 * score / sum(scores.values()) for expert, score in scores.items()}
        assert dict(zip(experts, own, strict=True)) == pytest.approx(wanted, rel=1e-5)


def test_either_of_two_tied_groups_may_be_chosen_but_not_both(bundled):
    logits = torch.tensor([[3.0, 1, 3, 2], [3, 1, 4, 2]])
    first, second, both = (torch.tensor([row] * 2) for row in ([0, 1], [2, 3], [0, 2]))
    merits = [bundled("oracles/routing.py:chosen")(logits, each, "sigmoid", None, 2, 1) for each in (first, second)]
    assert torch.eq(*merits).all(1).tolist() == [True, False]
    are_valid = bundled("oracles/routing.py:are_distinct")
    assert are_valid(first, 4, 2, 1).all() and not are_valid(both, 4, 2, 1).any()


@given(
    scores=st.lists(st.integers(-4, 4), min_size=1, max_size=9),
    k=st.integers(1, 9),
    p=st.sampled_from([1.0, 0.9137, 0.6137]),
    keeps_ties=st.booleans(),
    random=st.randoms(),
)
def test_joint_sampling_keeps_the_tokens_that_pass_both_cuts(bundled, scores, k, p, keeps_ties, random):
    k, total = min(k, len(scores)), sum(map(math.exp, scores))
    kept, mass = [], 0.0
    for token in sorted(range(len(scores)), key=lambda token: (-scores[token], random.random())):
        if (len(kept) < k and mass < p * total) or (keeps_ties and scores[token] == scores[kept[-1]]):
            kept.append(token)
            mass += math.exp(scores[token])
    due = torch.tensor([math.exp(score) / mass * (token in kept) for token, score in enumerate(scores)])
    answer = bundled("oracles/sampling.py:chances")(torch.tensor([scores]).float(), k, p, joint=True)
    assert (answer.least <= due + 1e-6).all() and (due <= answer.most + 1e-6).all()
    if len(set(scores)) == len(scores):
        assert torch.allclose(answer.least, answer.most)


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=12), st.integers(1, 12), st.randoms())
def test_topk_takes_any_order_of_equal_values_and_nothing_else(bundled, row, k, random):
    k, x = min(k, len(row) - 1), torch.tensor([row]).float()
    order = sorted(range(len(row)), key=lambda index: (-row[index], random.random()))
    wanted, _ = bundled("oracles/topk.py:topk")(x, k)

    def passes(places, values, is_sorted=False):
        indices, values = torch.tensor([places]), torch.tensor([values]).float()
        is_valid = bundled("oracles/topk.py:are_distinct")(indices) & bundled("oracles/topk.py:are_paired")(
            x, values, indices
        )
        return bool(is_valid) and torch.equal(bundled("oracles/topk.py:in_order")(values, is_sorted), wanted)

    best = [row[index] for index in order[:k]]
    assert passes(order[:k], best, is_sorted=True) and passes(order[:k][::-1], best[::-1])
    assert passes(order[:k][::-1], best[::-1], is_sorted=True) == (len(set(best)) == 1)
    assert passes([*order[: k - 1], order[-1]], best) == (row[order[-1]] == best[-1])
    assert passes([order[0]] * k, best) == (k == 1)
    assert not passes([index - len(row) for index in order[:k]], best)
