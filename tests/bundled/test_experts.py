"""The oracle of `fused_moe` against a loop over tokens, and the routes that its spec draws."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

SPLITS = ["even", "uneven", "some_empty", "one"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def token_by_token(x, w1, w2, weights, ids):
    y, half = np.zeros(x.shape), w2.shape[2]
    for (token, choice), expert in np.ndenumerate(ids):
        if expert >= 0:
            gate, up = w1[expert, :half] @ x[token], w1[expert, half:] @ x[token]
            y[token] += weights[token, choice] * (w2[expert] @ (gate / (1 + np.exp(-gate)) * up))
    return y


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(("tokens", "remote"), [(0, 0), (1, 40), (23, 0), (23, 3)])
def test_the_oracle_agrees_with_a_loop(bundled, split, tokens, remote):
    shares = torch.rand(tokens + 1, 5 + remote)
    ids = bundled("oracles/experts_data.py:topk_ids")(2, split, shares)
    local = bundled("oracles/experts_data.py:expert_map")(5, shares) if remote else None
    tensors = torch.randn(tokens, 6), torch.randn(5, 8, 6), torch.randn(5, 6, 4), torch.rand(tokens, 2)
    got = bundled("oracles/experts.py:fused_moe")(*tensors, ids, expert_map=local)
    wanted = token_by_token(*(tensor.numpy() for tensor in tensors), (local[ids] if remote else ids).numpy())
    assert got.shape == wanted.shape and np.allclose(got, wanted, atol=1e-4)
    assert not remote or sorted(local.tolist()) == [-1] * remote + list(range(5))


@pytest.mark.parametrize("blocks", [((1, 1), (1, 1)), ((8, 1), (6, 1)), ((4, 3), (3, 2))], ids=str)
def test_fp8_weights_are_scaled_by_tensor_row_or_block(bundled, blocks):
    x, weights, ids = torch.randn(9, 6), torch.rand(9, 2), torch.rand(9, 3).argsort()[:, :2]
    codes = [torch.randn(3, *shape).to(torch.float8_e4m3fn) for shape in ((8, 6), (6, 4))]
    scales = [torch.rand(3, *shape) for shape in blocks]
    matrices = [
        own.float().numpy() * np.kron(scale, np.ones(np.array(own.shape) // scale.shape))
        for own, scale in zip(codes, scales, strict=True)
    ]
    got = bundled("oracles/experts.py:fused_moe")(x, *codes, weights, ids, *scales)
    assert np.allclose(got, token_by_token(x.numpy(), *matrices, weights.numpy(), ids.numpy()), atol=1e-4)


@given(st.integers(0, 40), st.integers(8, 600), st.integers(1, 8), st.sampled_from(SPLITS), st.booleans())
def test_a_kernel_that_routes_by_the_logits_gets_the_same_choices(bundled, tokens, experts, top_k, split, renormalize):
    shares = torch.rand(tokens + 1, experts, generator=torch.Generator().manual_seed(tokens))
    ids = bundled("oracles/experts_data.py:topk_ids")(top_k, split, shares)
    logits = bundled("oracles/experts_data.py:router_logits")(ids, shares)
    weights = bundled("oracles/experts_data.py:topk_weights")(logits, ids, renormalize)
    best, own = logits.softmax(1).topk(top_k)
    assert torch.equal(logits.bfloat16().topk(top_k).indices.sort().values, ids.long().sort().values)
    best = best / best.sum(1, keepdim=True) if renormalize else best
    torch.testing.assert_close(weights.gather(1, ids.argsort()), best.gather(1, own.argsort()))


def test_the_splits_load_the_experts_as_they_are_named(bundled):
    route = bundled("oracles/experts_data.py:topk_ids")
    even, uneven, some_empty, one = (
        route(2, split, torch.rand(513, 16)).flatten().bincount(minlength=16).sort().values for split in SPLITS
    )
    assert even.tolist() == [64] * 16 and one.tolist() == [0] * 14 + [512] * 2
    assert uneven[-1] > 3 * 64 and (uneven > 0).sum() > 4
    assert some_empty[7] == 0 and some_empty[8] > 64
