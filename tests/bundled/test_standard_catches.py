"""The standard specs stop the classic faults of their operations. Each test runs the few cases that could show one."""

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading, lookup
from kernelgate.worker.runner import Runner

OPS = """
    import math
    import torch

    def attend(q, k, v, hidden, scale, fill=-math.inf):
        k, v = (each.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
        blind = hidden.all(-1, keepdim=True)
        weights = (q.float() @ k.mT * scale).masked_fill(hidden & ~blind, fill).softmax(-1)
        return (weights.masked_fill(blind, 0) @ v).to(q.dtype)

    def ahead(q, k):
        return torch.arange(k.shape[2]) - torch.arange(q.shape[2])[:, None] - (k.shape[2] - q.shape[2])

    def finite_mask(q, k, v, causal, scale, is_wrong):
        return attend(q, k, v, (ahead(q, k) > 0) & causal, scale, -1e30 if is_wrong else -math.inf)

    def short_window(q, k, v, causal, window, scale, is_wrong):
        reach = 0 if causal else k.shape[2] if is_wrong else math.inf
        return attend(q, k, v, (ahead(q, k) > reach) | (ahead(q, k) <= -(window or math.inf)), scale)

    def rounded_lse(q, k, v, scale, is_wrong):
        scores = q.float() @ k.float().repeat_interleave(q.shape[1] // k.shape[1], 1).mT * scale
        top = scores.amax(-1, keepdim=True)
        lse = top[..., 0] + (scores - top).exp().to(q.dtype).float().sum(-1).log()
        return attend(q, k, v, torch.zeros_like(scores).bool(), scale), lse.to(q.dtype).float() if is_wrong else lse

    def one_tile(a, b, is_wrong):
        assert a.dim() == 2
        return (a.float() @ b.float()).to(a.dtype) * (not is_wrong or min(len(a), b.shape[1]) <= 128)

    def narrow_norm(x, weight, bias, is_wrong):
        assert x.dtype != torch.float32 and x.shape[1] <= 16384
        y = torch.nn.functional.layer_norm(x.double(), weight.shape, weight.double(), bias.double(), 1e-5)
        return y.to(x.dtype) * (not is_wrong or x.shape[1] != 4096)

    def clean_softmax(x, is_wrong):
        return (x.nan_to_num(0, 0, -math.inf) if is_wrong else x).float().softmax(-1).to(x.dtype)

    def route(logits, k, is_wrong):
        weights, indices = logits.float().softmax(-1).topk(k)
        return weights, (indices * ~(weights.isnan() & is_wrong)).int()

    def loss(logits, target, is_wrong):
        logs = logits.float().log_softmax(-1)
        if is_wrong:
            return -(logs * torch.nn.functional.one_hot(target.long(), logs.shape[1])).sum(1).mean().to(logits.dtype)
        return torch.nn.functional.nll_loss(logs, target.long()).to(logits.dtype)

    def by_counts(a, b, counts, is_wrong):
        parts = zip(a.split(counts.tolist()), b.flip(0) if is_wrong else b)
        return torch.cat([rows.float() @ matrix.float() for rows, matrix in parts]).to(a.dtype)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kernel", "could_show"),
    [
        ("attention", "finite_mask", lambda axes: axes.get("k.values") == "low" and axes["causal"]),
        ("attention", "short_window", lambda axes: axes.get("q_len") == 150 and axes.get("window") == 40),
        ("attention", "rounded_lse", lambda axes: axes.get("return_lse") and axes["q_len"] > 30 and not axes["causal"]),
        ("gemm", "one_tile", lambda axes: min(axes["m"], axes["n"]) > 128),
        ("layer_norm", "narrow_norm", lambda axes: axes["n"] == 4096),
        ("softmax", "clean_softmax", lambda axes: axes.get("x.values") == "nonfinite"),
        ("topk_routing", "route", lambda axes: "nonfinite" in axes.get("logits.values", "") and axes["k"] > 1),
        ("cross_entropy", "loss", lambda axes: axes.get("logits.values") == "partly_masked"),
        ("grouped_gemm", "by_counts", lambda axes: axes["rows"] == 301),
    ],
)
def test_the_wrong_kernel_fails_and_its_right_twin_passes(write, supervisor, name, kernel, could_show):
    folder, supervisor.settings = write("ops.py", OPS).parent, Settings()
    for is_wrong in (False, True):
        options = [f"kwargs={{is_wrong: {str(is_wrong).lower()}}}", "forward_only=true"]
        candidate = loading.candidate(f"ops.py:{kernel}@cpu", folder, options)
        spec = loading.load(lookup.bundled()[name]).with_candidate(candidate)
        cases = sorted((case for case in expand(spec) if could_show(case.axes)), key=lambda c: c.plan().most_elements)
        verdicts = [Runner(supervisor).judge_its_shape(case).verdict for case in cases[:4]]
        assert not any(verdict.error for verdict in verdicts), verdicts
        assert any(verdict.failures for verdict in verdicts) == is_wrong, verdicts
