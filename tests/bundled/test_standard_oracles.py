"""The standard operations' oracles, against torch's own functions, numpy, ml_dtypes and plain loops."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

SPLITS = ["even", "uneven", "some_empty", "one"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def attend_one(query, keys, values, scale):
    """One query of one head, in numpy. Gives the result and the log-sum-exp."""
    if not len(keys):
        return np.zeros(len(query)), None
    weights = np.exp(keys.double().numpy() @ query.double().numpy() * scale)
    return weights @ values.double().numpy() / weights.sum(), math.log(weights.sum())


def is_near(got, wanted):
    return np.allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_gemm(bundled, batch):
    a, b, bias = torch.randn(*batch, 4, 7), torch.randn(*batch, 7, 5), torch.randn(5)
    product, gemm = np.einsum("...mk,...kn", a, b), bundled("oracles/gemm.py:gemm")
    assert is_near(gemm(a, b, None), product) and is_near(gemm(a, b, bias), product + bias.numpy())


@pytest.mark.parametrize(
    ("scaling", "shape_a", "shape_b"),
    [("tensor", (1, 1), (1, 1)), ("row", (3, 1), (1, 144)), ("block", (3, 3), (3, 2))],
)
def test_scaled_gemm(bundled, scaling, shape_a, shape_b):
    a, b = (torch.randn(shape).to(torch.float8_e4m3fn) for shape in ((3, 272), (272, 144)))
    scale_a, scale_b = torch.rand(shape_a), torch.rand(shape_b)
    wanted = torch.zeros(3, 144)
    for m, n, start in itertools.product(range(3), range(144), range(0, 272, 128)):
        if scaling == "block":
            scale = scale_a[m, start // 128] * scale_b[start // 128, n // 128]
        else:
            scale = scale_a[m % len(scale_a), 0] * scale_b[0, n % scale_b.shape[1]]
        wanted[m, n] += scale * a[m, start : start + 128].float().dot(b[start : start + 128, n].float())
    assert_close(bundled("oracles/gemm.py:scaled_gemm")(a, b, scale_a, scale_b, scaling), wanted, atol=1e-4, rtol=0)


def test_grouped_gemm(bundled):
    a, b, counts = torch.randn(6, 3), torch.randn(4, 3, 5), torch.tensor([0, 5, 0, 1])
    wanted = np.einsum("rk,rkn->rn", a, b[[1, 1, 1, 1, 1, 3]])
    assert is_near(bundled("oracles/gemm.py:grouped_gemm")(a, b, counts), wanted)


@given(total=st.integers(0, 70000), split=st.sampled_from(SPLITS), shares=st.lists(st.floats(0, 0.999), min_size=1))
def test_runs_use_every_row_once(bundled, total, split, shares):
    lengths = bundled("oracles/packing.py:run_lengths")(total, split, torch.tensor(shares))
    assert len(lengths) == len(shares) and lengths.sum() == total and lengths.min() >= 0
    if split == "even":
        assert lengths.max() - lengths.min() <= 1
    if split == "one":
        assert lengths.max() == total


@pytest.mark.parametrize(("q_len", "kv_len"), [(5, 5), (2, 7), (7, 3)])
@pytest.mark.parametrize(("causal", "window"), [(False, None), (True, None), (True, 1), (True, 3)])
def test_attention(bundled, q_len, kv_len, causal, window):
    q, k, v = torch.randn(1, 4, q_len, 8), torch.randn(1, 2, kv_len, 8), torch.randn(1, 2, kv_len, 8)
    y, lse = bundled("oracles/attention.py:attention")(q, k, v, causal, window, kv_len - q_len, 0.3)
    for head, query in itertools.product(range(4), range(q_len)):
        end = max(kv_len - (q_len - 1 - query), 0) if causal else kv_len
        seen = slice(max(end - window, 0) if window else 0, end)
        wanted, wanted_lse = attend_one(q[0, head, query], k[0, head // 2, seen], v[0, head // 2, seen], 0.3)
        assert is_near(y[0, head, query], wanted)
        assert wanted_lse is None or is_near(lse[0, head, query], wanted_lse)


@pytest.mark.parametrize("causal", [False, True])
def test_varlen_attention(bundled, causal):
    starts_q, starts_k = [0, 0, 3, 3, 4], [0, 0, 5, 7, 9]
    q, k, v = torch.randn(4, 4, 8), torch.randn(9, 2, 8), torch.randn(9, 2, 8)
    oracle = bundled("oracles/attention.py:varlen_attention")
    y = oracle(q, k, v, torch.tensor(starts_q), torch.tensor(starts_k), causal, 0.3)
    seen = [slice(0, 3), slice(0, 4), slice(0, 5), slice(7, 9)] if causal else [slice(0, 5)] * 3 + [slice(7, 9)]
    for head, (query, keys) in itertools.product(range(4), enumerate(seen)):
        assert is_near(y[query, head], attend_one(q[query, head], k[keys, head // 2], v[keys, head // 2], 0.3)[0])


@pytest.mark.parametrize(("append", "shared"), [(False, 0), (True, 0), (True, 2)])
def test_paged_attention(bundled, append, shared):
    shares, page_size = torch.rand(6, 5), 4
    lengths = bundled("oracles/paging.py:lengths")(14, shares)
    table = bundled("oracles/paging.py:table")(lengths, page_size, shared, shares)
    q, caches = torch.randn(6, 4, 8), torch.randn(2, 25, page_size, 2, 8)
    new = torch.randn(2, 6, 2, 8) if append else (None, None)
    got = bundled("oracles/paging.py:decode")(q, *caches.clone(), *new, table, lengths, 0.3)

    slots = [[(int(table[s, t // page_size]), t % page_size) for t in range(lengths[s])] for s in range(6)]
    filled = {slot for own in slots for slot in (own[:-1] if append else own)}
    for sequence, own in enumerate(slots):
        if append:
            assert own[-1] not in filled  # a shared page is never written
            caches[:, *own[-1]] = new[:, sequence]
        keys, values = torch.stack([caches[:, *slot] for slot in own], 1)
        for head in range(4):
            wanted, _ = attend_one(q[sequence, head], keys[:, head // 2], values[:, head // 2], 0.3)
            assert is_near(got["y"][sequence, head], wanted)
    assert torch.equal(torch.stack([got["k_cache"], got["v_cache"]]), caches)
    unfilled = bundled("oracles/paging.py:unfilled")(table, lengths, page_size, append)[..., 0, 0]
    assert set(map(tuple, (~unfilled).nonzero().tolist())) == filled
    assert lengths.max() == 14 and (len(set(itertools.chain(*slots))) < lengths.sum()) == bool(shared)


@pytest.mark.parametrize("has_residual", [False, True])
def test_norms(bundled, has_residual):
    x, weight, bias = torch.randn(3, 9) + 1, torch.randn(9), torch.randn(9)
    residual = torch.randn(3, 9) if has_residual else None
    total = x + residual if has_residual else x
    wanted = functional.rms_norm(total, [9], weight, 0.1), total
    assert_close(bundled("oracles/norms.py:rms_norm")(x, weight, residual, 0.1), wanted)
    wanted = functional.layer_norm(total, [9], weight, bias, 0.1), total
    assert_close(bundled("oracles/norms.py:layer_norm")(x, weight, bias, residual, 0.1), wanted)


def test_activations(bundled):
    x, up = torch.randn(3, 9).index_fill(1, torch.tensor([2]), -math.inf), torch.randn(3, 9)
    powers = np.exp(x.numpy())
    assert is_near(bundled("oracles/activations.py:softmax")(x), powers / powers.sum(1, keepdims=True))
    assert_close(bundled("oracles/activations.py:swiglu")(up * 9, up), functional.silu(up * 9) * up)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("ignore_index", "smoothing"), [(-100, 0.0), (1, 0.1), (-100, 0.1)])
def test_cross_entropy(bundled, reduction, ignore_index, smoothing):
    logits = torch.randn(20, 7)
    target = bundled("oracles/cross_entropy.py:target")(logits, 7, 0.4, ignore_index, torch.rand(2, 20))
    assert 0 < (target == ignore_index).sum() < 20
    options = {"ignore_index": ignore_index, "label_smoothing": smoothing, "reduction": reduction}
    got = bundled("oracles/cross_entropy.py:cross_entropy")(logits, target, **options)
    assert_close(got, functional.cross_entropy(logits, target, **options))


@pytest.mark.parametrize("renormalize", [False, True])
def test_routing(bundled, renormalize):
    logits = torch.randn(5, 11)
    weights, indices = bundled("oracles/routing.py:route")(logits, 3, renormalize)
    for row, scores in enumerate(logits.tolist()):
        best = sorted(range(11), key=scores.__getitem__, reverse=True)[:3]
        total = sum(math.exp(scores[expert]) for expert in (best if renormalize else range(11)))
        assert indices[row].tolist() == best
        assert is_near(weights[row], [math.exp(scores[expert]) / total for expert in best])


def cut(scores, order, k, p, keeps_ties):
    """The probabilities that one sampler gives, if it ranks the tokens in this order."""
    top = [
        token for rank, token in enumerate(order) if rank < k or (keeps_ties and scores[token] == scores[order[k - 1]])
    ]
    total, kept, mass = sum(math.exp(scores[token]) for token in top), [], 0.0
    for token in top:
        if mass < p * total or (keeps_ties and scores[token] == scores[kept[-1]]):
            kept.append(token)
            mass += math.exp(scores[token])
    return torch.tensor([math.exp(score) / mass * (token in kept) for token, score in enumerate(scores)]).double()


@given(
    scores=st.lists(st.integers(-4, 4), min_size=1, max_size=9),
    k=st.integers(1, 9),
    p=st.sampled_from([1.0, 0.9137, 0.3137]),
    keeps_ties=st.booleans(),
    random=st.randoms(),
)
def test_sampling_allows_every_way_to_break_a_tie(bundled, scores, k, p, keeps_ties, random):
    k = min(k, len(scores))
    order = sorted(range(len(scores)), key=lambda token: (-scores[token], random.random()))
    answer = bundled("oracles/sampling.py:chances")(torch.tensor([scores]).float(), k, p)
    due = cut(scores, order, k, p, keeps_ties)
    assert (answer.least <= due + 1e-6).all() and (due <= answer.most + 1e-6).all()
    if len(set(scores)) == len(scores):
        assert is_near(answer.least, answer.most)


@pytest.mark.parametrize("data", ["normal", "ties", "scales", "zero_blocks"])
@pytest.mark.parametrize(
    ("name", "kind", "top_exponent"),
    [("e4m3", ml_dtypes.float8_e4m3fn, 8), ("e5m2", ml_dtypes.float8_e5m2, 15), ("e2m1", ml_dtypes.float4_e2m1fn, 2)],
)
def test_microscaling(bundled, data, name, kind, top_exponent):
    x = bundled("oracles/microscaling_data.py:make")(torch.randn(30, 288), data, name)
    codes, scales = bundled("oracles/microscaling.py:quantize")(x, name)
    blocks = x.double().numpy().reshape(30, 9, 32)
    sizes, largest = np.abs(blocks).max(2), float(ml_dtypes.finfo(kind).max)
    exponents = np.clip(np.floor(np.log2(np.maximum(sizes, 1e-300))) - top_exponent, -127, 127)
    wanted = np.clip(blocks / 2 ** exponents[..., None], -largest, largest).astype(kind).reshape(30, 288)
    assert np.array_equal(scales.numpy()[sizes > 0], exponents[sizes > 0] + 127)
    assert np.array_equal(bundled("oracles/microscaling.py:elements")(codes, name), wanted.astype(np.float32))
    bits = wanted.view(np.uint8)
    assert np.array_equal(codes, bits[:, 0::2] | bits[:, 1::2] << 4 if name == "e2m1" else bits)
