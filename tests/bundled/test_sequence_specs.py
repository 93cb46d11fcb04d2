"""The standard specs for RoPE, the causal convolution and the two recurrences."""

import itertools
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading, lookup

ROOT = Path(__file__).parents[2]
STEPWISE, CHUNKED = "tests/kernels/stepwise.py", "benchmarks/standard/kernels/recurrences.py"
PACKINGS = [(2, 1, None), (2, 150, None), (1, 200, [0, 0, 1, 65, 65, 200, 200])]  # batch, tokens and offsets


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_multiplies_complex_numbers(bundled, interleaved):
    q, k, angles, positions = torch.randn(5, 3, 10), torch.randn(5, 1, 10), torch.rand(3), torch.tensor([8, 0, 3, 3, 1])
    cache = bundled("oracles/rotary.py:cache")(angles, 9, torch.float32)
    turns = torch.polar(torch.tensor(1.25), positions[:, None, None] * angles)
    real, imaginary = ([0, 2, 4], [1, 3, 5]) if interleaved else ([0, 1, 2], [3, 4, 5])
    for x, got in zip((q, k), bundled("oracles/rotary.py:rotary")(q, k, cache, positions, interleaved), strict=True):
        turned = torch.complex(x[..., real], x[..., imaginary]) * turns
        assert_close([got[..., real], got[..., imaginary], got[..., 6:]], [turned.real, turned.imag, x[..., 6:]])


@pytest.mark.parametrize(("state_len", "kept"), [(3, 3), (7, 7), (7, 3)])
def test_the_convolution_is_torchs_over_the_state_and_the_sequence(bundled, state_len, kept):
    ends, slots, has_state = [0, 2, 2, 11, 12, 15], [3, 0, 1, 4, -1], [True, True, False, True, True]
    x, weight, bias, states = torch.randn(15, 6), torch.randn(6, 4), torch.randn(6), torch.randn(6, 6, state_len)
    tables = map(torch.tensor, (ends, slots, has_state))
    oracle = bundled("oracles/causal_conv1d.py:causal_conv1d")
    y, new_states = oracle(x, weight, bias, states.clone(), *tables, "silu", kept)
    for (start, end), slot, is_continued in zip(itertools.pairwise(ends), slots, has_state, strict=True):
        if slot >= 0 and end > start:
            row = torch.cat([states[slot, :, :kept] * is_continued, x[start:end].T], 1)
            wanted = functional.conv1d(row, weight[:, None], bias, groups=6)[:, start - end :]
            assert_close(y[start:end], functional.silu(wanted).T)
            states[slot, :, :kept] = row[:, -kept:]
    assert torch.equal(new_states, states)


@pytest.mark.parametrize("split", ["update", "even", "uneven", "some_empty"])
def test_offsets_and_slots_are_valid(bundled, split):
    for sequences in (1, 2, 9):
        tokens, shares = sequences if split == "update" else sequences + 3, torch.rand(4, sequences)
        ends = bundled("oracles/sequences.py:offsets")(tokens, split, shares)
        assert (ends[0], ends[-1]) == (0, tokens)
        assert ends.diff().min() >= 1 or (split == "some_empty" and ends.diff().min() == 0)
        slots = bundled("oracles/causal_conv1d.py:slots")(True, shares).tolist()
        live = [slot for slot in slots if slot != -1]
        assert live and len(set(live)) == len(live) and set(live) <= set(range(sequences + 1))
        assert (-1 in slots) == (sequences > 1)


def assert_same_as_stepwise(bundled, name, tensors, **options):
    """Both results, and every gradient."""
    found = []
    for path, dtype in ((f"oracles/{name}.py", torch.float32), (ROOT / STEPWISE, torch.float64)):
        leaves = {key: None if x is None else x.to(dtype, copy=True).requires_grad_() for key, x in tensors.items()}
        results = bundled(f"{path}:{name}")(**leaves, **options)
        loss = sum((result * torch.arange(result.numel()).cos().view(result.shape)).sum() for result in results)
        found.append([*results, *torch.autograd.grad(loss, [x for x in leaves.values() if x is not None])])
    for got, wanted in zip(*found, strict=True):
        assert_close(got.double(), wanted, rtol=0, atol=1e-4 * max(wanted.abs().max().item(), 1))


@pytest.mark.parametrize("has_options", [False, True])
@pytest.mark.parametrize(("batch", "tokens", "ends"), PACKINGS)
def test_the_delta_rule_in_chunks_is_that_in_steps(bundled, batch, tokens, ends, has_options):
    q, k = torch.randn(2, batch, tokens, 2, 8) / 4
    g, beta = torch.rand(2, batch, tokens, 4)
    state = torch.randn(len(ends) - 1 if ends else batch, 4, 8, 5) if has_options else None
    tensors = {
        "q": q,
        "k": k,
        "v": torch.randn(batch, tokens, 4, 5),
        "g": -g / 20,
        "beta": beta,
        "initial_state": state,
    }
    options = {"scale": 0.3, "cu_seqlens": ends and torch.tensor(ends), "use_qk_l2norm_in_kernel": has_options}
    assert_same_as_stepwise(bundled, "gated_delta_rule", tensors, **options)


@pytest.mark.parametrize(("rates", "has_options"), [((4,), False), ((4,), True), ((4, 8), True)])
@pytest.mark.parametrize(("batch", "tokens", "ends"), PACKINGS)
def test_the_scan_in_chunks_is_that_in_steps(bundled, batch, tokens, ends, rates, has_options):
    (x, z), (B, C) = torch.randn(2, batch, tokens, 4, 5), torch.randn(2, batch, tokens, 2, 8)
    states = torch.randn(len(ends) - 1 if ends else batch, 4, 5, 8)
    optional = {"D": torch.randn(4), "z": z, "dt_bias": torch.randn(4), "initial_states": states}
    tensors = {"x": x, "dt": torch.rand(batch, tokens, 4), "A": -torch.rand(rates) / 10, "B": B, "C": C}
    tensors |= optional if has_options else dict.fromkeys(optional)
    assert_same_as_stepwise(bundled, "selective_scan", tensors, cu_seqlens=ends and torch.tensor(ends))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "path", "options"),
    [
        ("gated_delta_rule", STEPWISE, []),
        ("gated_delta_rule", CHUNKED, []),
        ("selective_scan", STEPWISE, []),
        ("selective_scan", CHUNKED, []),
        ("selective_scan", STEPWISE, ["params={mamba: 1}"]),
    ],
)
def test_a_right_kernel_passes_in_steps_or_in_chunks_of_its_own(supervisor, name, path, options):
    """Under strong decay most gradients are far smaller than what cancels in a chunk."""
    supervisor.settings = Settings()
    candidate = loading.candidate(f"{path}:{name}@cpu", ROOT, options)
    spec = loading.load(lookup.bundled()[name]).with_candidate(candidate)
    tokens = 65 if path == STEPWISE else 257
    cases = [case for case in expand(spec) if case.grid == "chunks" and case.axes["tokens"] == tokens]
    verdicts = [supervisor.run(case.plan()) for case in cases if case.axes["continued"]]
    assert len(verdicts) == {"gated_delta_rule": 3, "selective_scan": 2}[name]
    assert all("grad" in verdict.checks and not (verdict.failures or verdict.error) for verdict in verdicts), verdicts


def test_a_scan_may_round_its_decayed_operand_to_float16(write, run):
    """The weights of early tokens underflow, which shows in their gradients if only the final state is used."""
    write(
        "mine.py",
        """
        import torch

        def scan(x, dt, A, B, C, dt_bias):
            dt = torch.nn.functional.softplus(dt + dt_bias)
            wide, dt, B, C = x[0, :, 0].float(), dt[0, :, 0].float(), B[0, :, 0].float(), C[0, :, 0].float()
            sums = (dt * A).cumsum(0)
            later = torch.ones(len(sums), len(sums), dtype=torch.bool).triu(1)
            y = (C @ B.T * (sums[:, None] - sums).masked_fill(later, -torch.inf).exp() * dt) @ wide
            weights = B * ((sums[-1] - sums).exp() * dt)[:, None]
            state = wide.T @ (weights + (weights.to(x.dtype) - weights).detach())
            return y.to(x.dtype)[None, :, None], state[None, None]
        """,
    )
    axes = "tokens=128,sequences=1,split=batch,continued=false,decay=40,groups=1,group=1,size=64,state=32"
    case = f"selective_scan/candidate/explored/{axes},has_D=false,has_z=false,dt_softplus=true,dtype=float16"
    outcome = run("selective_scan", "--kernel", "mine.py:scan@cpu", "--case", case)
    assert outcome.status == 0, outcome.output


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize(("least", "status"), [(0, 0), (2**-22, 1)])
def test_a_scan_may_round_each_weight_in_a_long_chunk_to_float16(write, run, seed, least, status):
    """Tiny weights underflow, and more of them reach a token than in a short chunk. None that fits may be dropped."""
    write(
        "mine.py",
        f"""
        import torch

        def one(x, dt, A, B, C, z):
            wide, dt, B, C, z = (tensor.float() for tensor in (x, dt, B, C, z))
            sums = (dt * A).cumsum(0)
            weights = (C @ B.T * (sums[:, None] - sums).clamp(max=0).exp() * dt).tril().to(x.dtype)
            y = (weights * (weights.abs() > {least})).float() @ wide * torch.nn.functional.silu(z)
            return y.to(x.dtype), wide.T @ (B * ((sums[-1] - sums).exp() * dt)[:, None])

        def scan(x, dt, A, B, C, z, cu_seqlens):
            x, dt, B, C, z = (tensor[0, :, 0].split(cu_seqlens.diff().tolist()) for tensor in (x, dt, B, C, z))
            y, states = zip(*map(one, x, dt, [A] * len(x), B, C, z))
            return torch.cat(y)[None, :, None], torch.stack(states)[:, None]
        """,
    )
    axes = "tokens=234,sequences=4,split=uneven,continued=false,decay=1,groups=1,group=1,size=64,state=32"
    case = f"selective_scan/candidate/explored/{axes},has_D=false,has_z=true,dt_softplus=false,dtype=float16"
    kernel = "--kernel", "mine.py:scan@cpu", "--kernel-option", "forward_only=true"
    outcome = run("selective_scan", *kernel, "--case", f"{case},C.values=tiny", "--case-seed", str(seed))
    assert outcome.status == status and ("accuracy failed" in outcome.output) == bool(status), outcome.output
