"""The options of the attention specs, and the specs for a paged cache: their oracles, and what they stop."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from kernelgate.cases import stand_ins
from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading, lookup
from kernelgate.worker.runner import Runner

HEADS = torch.tensor([0.3, 2.0, 0.05, 1.0])
OPTIONS = [{}, {"window": 3}, {"softcap": 0.7}, {"alibi_slopes": HEADS}, {"sinks": HEADS, "window": 2}]
OFF = dict.fromkeys(["window", "softcap", "alibi_slopes", "sinks"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def one_query(query, keys, values, place, head, ahead, window=None, softcap=None, alibi_slopes=None, sinks=None):
    """Key by key, with a scale of 0.3. `place` is that of the query's own key. Also gives the log-sum-exp."""
    y, total = torch.zeros(values.shape[1]), 0 if sinks is None else math.exp(sinks[head])
    for index, (key, value) in enumerate(zip(keys, values, strict=True)):
        if place - (window or math.inf) < index <= place + ahead:
            score = 0.3 * float(query @ key)
            score = softcap * math.tanh(score / softcap) if softcap else score
            weight = math.exp(score - (0 if alibi_slopes is None else alibi_slopes[head] * abs(place - index)))
            y, total = y + weight * value, total + weight
    return (y / total, math.log(total)) if total else (y, None)


def assert_near(got, wanted):
    assert_close(got, torch.as_tensor(wanted), atol=2e-3, rtol=0)  # the oracles round tanh to 11 bits


def tokens_of(cache, pages, length):
    return torch.stack(
        [cache[pages[token // cache.shape[1]], token % cache.shape[1]].float() for token in range(length)]
    )


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    ("q_len", "kv_len", "causal", "right"), [(7, 4, True, None), (3, 8, False, 2), (4, 6, False, None)]
)
def test_attention(bundled, options, q_len, kv_len, causal, right):
    q, k, v = torch.randn(2, 4, q_len, 8), torch.randn(2, 2, kv_len, 8), torch.randn(2, 2, kv_len, 5)
    shift, ahead = kv_len - q_len, 0 if causal else right or math.inf
    oracle = bundled("oracles/attention.py:attention")
    y, _ = oracle(q, k, v, causal, shift=shift, scale=0.3, window_right=right, **OFF | options)
    for batch, head, query in itertools.product(range(2), range(4), range(q_len)):
        own = q[batch, head, query], k[batch, head // 2], v[batch, head // 2]
        assert_near(y[batch, head, query], one_query(*own, query + shift, head, ahead, **options)[0])


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(("split", "causal", "fp8"), [("decodes", True, False), ("some_empty", False, True)])
def test_paged_prefill(bundled, options, split, causal, fp8):
    shares, scales = torch.rand(2, 4), (1.3, 0.4) if fp8 else (None, None)
    starts = bundled("oracles/paged_prefill.py:query_offsets")(9, 4, split, shares)
    lengths = bundled("oracles/paged_prefill.py:lengths")(starts, 14, shares)
    table = bundled("oracles/paged_prefill.py:table")(lengths, 4, 1, torch.rand(4, 7))
    assert (lengths >= starts.diff()).all() and (split != "decodes" or sorted(starts.diff()) == [1, 1, 1, 6])
    q, caches = torch.randn(9, 4, 8), torch.randn(2, 25, 4, 2, 8).to(torch.float8_e4m3fn if fp8 else torch.float32)
    keywords = OFF | options | {"scale": 0.3, "k_scale": scales[0], "v_scale": scales[1]}
    y, lse = bundled("oracles/paged_prefill.py:prefill")(q, *caches, table, lengths, starts, causal, **keywords)
    for pages, length, start, end in zip(table, lengths.tolist(), starts.tolist(), starts[1:].tolist(), strict=False):
        k, v = (tokens_of(cache, pages, length) * (scale or 1) for cache, scale in zip(caches, scales, strict=True))
        for token, head in itertools.product(range(start, end), range(4)):
            own, ahead = (q[token, head], k[:, head // 2], v[:, head // 2]), 0 if causal else math.inf
            wanted, wanted_lse = one_query(*own, length - (end - token), head, ahead, **options)
            assert_near(y[token, head], wanted)
            assert_near(lse[token, head], wanted_lse)


@pytest.mark.parametrize(("q_len", "kv_scale"), [(1, None), (3, None), (2, 0.7)])
def test_mla_decode(bundled, q_len, kv_scale):
    shares = torch.rand(3, 4)
    lengths = bundled("oracles/latent_attention.py:lengths")(11, q_len, shares)
    table = bundled("oracles/paging.py:table")(lengths, 4, 1, shares)
    q, cache = (
        torch.randn(3 * q_len, 2, 8),
        torch.randn(10, 4, 8).to(torch.float8_e4m3fn if kv_scale else torch.float32),
    )
    y, lse = bundled("oracles/latent_attention.py:decode")(q, cache, table, lengths, 6, q_len, 0.3, kv_scale)
    for sequence, query, head in itertools.product(range(3), range(q_len), range(2)):
        k, row = tokens_of(cache, table[sequence], lengths[sequence]) * (kv_scale or 1), sequence * q_len + query
        wanted, wanted_lse = one_query(q[row, head], k, k[:, :6], len(k) - q_len + query, head, 0)
        assert_near(y[row, head], wanted)
        assert_near(lse[row, head], wanted_lse)


OPS = """
    import math
    import torch

    class Fused(torch.autograd.Function):
        # As flash attention does it: 16-bit weights, and a backward pass from the stored y and log-sum-exp.
        @staticmethod
        def forward(context, scores, v, sinks, fault):
            lse = torch.cat([scores, sinks.expand(*scores.shape[:-1], 1)], -1).logsumexp(-1, keepdim=True)
            lse = lse.nan_to_num(neginf=0)
            y = ((scores - lse).exp().to(v.dtype).float() @ v.float()).to(v.dtype)
            context.saved, context.fault = (scores, v, sinks, lse, y.clone()), fault
            return y

        @staticmethod
        def backward(context, dy):
            scores, v, sinks, lse, y = context.saved
            weights, dy = (scores - lse).exp(), dy.float()
            mean = (y * dy).sum(-1, keepdim=True)
            of_scores = (weights * (dy @ v.float().mT - mean)).to(v.dtype).float()
            of_sinks = -((sinks - lse).exp() * mean)[: 1 if context.fault == "sinks of one batch" else None]
            return of_scores, weights.to(v.dtype).float().mT @ dy, of_sinks.sum((0, 2), keepdim=True)[0], None

    def attention(
        q, k, v, causal, window, window_right, scale, v_size, fault, softcap=0.0, alibi_slopes=None, sinks=None
    ):
        k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
        scores = q.float() @ k.float().mT * (v_size**-0.5 if fault == "scale from v_size" else scale)
        ahead = torch.arange(k.shape[2]) - torch.arange(q.shape[2])[:, None] - (k.shape[2] - q.shape[2])
        if softcap > 0:
            up, down = (scores / softcap).exp(), (-scores / softcap).exp()
            capped = softcap * ((up - down) / (up + down) if fault == "tanh by exp" else (scores / softcap).tanh())
            scores = scores + (capped - scores).detach() if fault == "no gradient of the cap" else capped
        if alibi_slopes is not None:
            scores = scores - alibi_slopes[:, None, None] * (-ahead if fault == "signed distance" else ahead.abs())
        right = 0 if causal else (window_right or None) if fault == "0 for no limit" else window_right
        hidden = (ahead > (math.inf if right is None else right)) | (ahead <= -(window or math.inf))
        sinks = torch.full(q.shape[1:2], -math.inf) if sinks is None else sinks.float()
        return Fused.apply(scores.masked_fill(hidden, -math.inf), v, sinks[:, None, None], fault)

    def decode(q, k_cache, v_cache, block_table, seq_lens, scale, fault, k_scale=1.0, v_scale=1.0):
        group = q.shape[1] // k_cache.shape[2]
        k, v = (cache[block_table].flatten(1, 2).float().repeat_interleave(group, 2) for cache in (k_cache, v_cache))
        is_unused = (torch.arange(k.shape[1]) >= (seq_lens + (fault == "one slot more"))[:, None])[..., None]
        weights = ((q.float()[:, None] * k).sum(-1) * (scale * k_scale)).masked_fill(is_unused, -math.inf).softmax(1)
        y = (weights[..., None] * v).sum(1).to(q.dtype)  # an unused value meets a weight of 0
        return y * (k_scale if fault == "one scale" else v_scale)
"""


@pytest.fixture
def failing(write, supervisor):
    """Tells whether a kernel of OPS fails each of some cases of a spec's grid. None may be left out."""
    folder, supervisor.settings = write("ops.py", OPS).parent, Settings()

    def failing(name, kernel, grid, fault, *options, having=""):
        candidate = loading.candidate(f"ops.py:{kernel}@cpu", folder, [f'kwargs={{fault: "{fault!r}"}}', *options])
        spec = loading.load(lookup.bundled()[name]).with_candidate(candidate)
        cases = [case for case in expand(spec, wanted=()) if case.grid == grid and having in case.id]
        verdicts = [Runner(supervisor).run(case) for case in cases]
        assert verdicts and not any(verdict.error or verdict.skip for verdict in verdicts), verdicts
        return [bool(verdict.failures) for verdict in verdicts]

    return failing


@pytest.mark.parametrize(
    ("grid", "having"),
    [
        ("options", "q_len=90"),
        ("value_sizes", ""),
        pytest.param("options", "q_len=3", marks=pytest.mark.slow),
        pytest.param("pairs", "return_lse=false", marks=pytest.mark.slow),
    ],
)
def test_a_fused_kernel_with_every_option_passes(failing, grid, having):
    assert not any(failing("attention", "attention", grid, "", having=having))


@pytest.mark.parametrize(
    ("fault", "having"),
    [
        ("0 for no limit", "float16,causal=false,window=null,window_right=0"),
        ("tanh by exp", "float16,causal=false,window=null,window_right=null,option=softcap"),
        ("no gradient of the cap", "float16,causal=true,window=null,window_right=null,option=softcap"),
        ("signed distance", "float16,causal=false,window=null,window_right=null,option=alibi"),
        ("sinks of one batch", "float16,causal=true,window=null,window_right=null,option=sinks"),
    ],
)
def test_a_fault_in_an_option_fails(failing, fault, having):
    assert failing("attention", "attention", "options", fault, having=f"70,size=64,dtype={having}") == [True]


def test_a_scale_from_the_values_size_fails(failing):
    assert all(failing("attention", "attention", "value_sizes", "scale from v_size"))


def test_a_kernel_that_lacks_other_value_sizes_meets_no_new_head_size():
    cases = expand(loading.load(lookup.bundled()["attention"]).with_stand_in(), wanted=())
    sizes = {stand_ins.without(case, ["v_size"]).axes["size"] for case in cases if case.grid == "value_sizes"}
    assert sizes == {128}


def test_finite_unused_slots_are_a_promise_that_hides_no_leak(failing):
    def fails(fault, *options):
        return failing("paged_attention", "decode", "pages", fault, *options, having="longest=17,shared=0,append=false")

    promise = "params={finite_unused: true}"
    assert (fails(""), fails("", promise), fails("one slot more", promise)) == ([True], [False], [True])


@pytest.mark.parametrize("fault", ["", "one scale"])
def test_an_fp8_cache(failing, fault):
    promise = "params={finite_unused: true}"
    assert failing("paged_attention", "decode", "fp8", fault, promise, having="batch=5") == [bool(fault)] * 4
