"""Wrong kernels whose written outputs look right, each beside a right twin."""

import pytest
import torch

from kernelgate.engine.device import capacity

X = {"shape": ["rows", "n"], "dtype": "float32"}
Y = X | {"tolerance": "exact"}
OWN = {"oracle": "ops.py:oracle"}
NOISY = {"implementation": {"deterministic": False}, "outputs": {"y": X | {"tolerance": {"atol": 1e-3}}}}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("x.data = x.data * 5", "points to other memory"),
        ("x.set_(x.clone())", "points to other memory"),
        ("x.unsqueeze_(0)", "shape went from [6, 37] to [1, 6, 37]"),
        ("x.as_strided_(x.shape, (1, 6))", "strides went from [37, 1] to [1, 6]"),
        ("x.data = x.view(torch.int32)", "dtype went from float32 to int32"),
        ("y.t_()", "y: the kernel changed"),
    ],
)
def test_an_argument_that_is_rebound_or_reshaped(judge, device, line, words):
    failures = judge(code=f"def kernel(x, y):\n    y.copy_(x * 2)\n    {line}", device=device).failures
    assert list(failures) == ["inputs"] and words in failures["inputs"]


def test_a_change_of_shape_that_is_undone_or_is_to_scratch_is_no_fault(judge, passed, device):
    code = "def kernel(x, work):\n    work.resize_(5), x.t_()\n    return x.t_() * 2"
    assert passed(judge(code=code, device=device, inputs={"x": X, "work": X | {"scratch": True}}))


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        *((wrong, ["accuracy"]) for wrong in ("x * 3", "x", "(x * 3, 0)", "{'y': x * 3}")),
        ("kept.setdefault(0, y.clone())", ["repeat"]),
        *(
            (right, [])
            for right in ("y", "y.clone()", "y.view(-1)", "x.sum()", "x.int()", "0", "(y, None)", "(y, x.clone())")
        ),
    ],
)
def test_what_a_kernel_returns_beside_its_buffer_must_be_right_too(judge, device, result, failed):
    verdict = judge(code=f"kept = {{}}\ndef kernel(x, y):\n    y.copy_(x * 2)\n    return {result}", device=device)
    assert (list(verdict.failures), verdict.error) == (failed, None)
    assert all("returns another tensor" in message for message in verdict.failures.values())


def test_a_returned_tensor_may_be_another_output_or_one_that_is_not_judged(judge, passed):
    code = """
        def oracle(x, z): return {"x": x * 2, "z": z * 3, "unjudged": x}
        def swapped(x, z): return z.mul_(3).clone(), x.mul_(2).clone()
        def extra(x, z): return x.mul_(2) + z.mul_(3)
    """
    keys = {"code": code, "inputs": {"x": X, "z": X}, "outputs": {name: {"tolerance": "exact"} for name in "xz"}} | OWN
    assert passed(judge("ops.py:swapped", **keys))
    keys["outputs"]["unjudged"] = Y | {"when": "n < 0"}
    assert passed(judge("ops.py:extra", **keys))


def test_an_absent_output_does_not_excuse_a_wrong_return_but_an_exchange_may_return_the_old_value(judge, passed):
    code = """
        def kernel(x, y): return y.copy_(x * 2) * 3
        def exchange(x): return x.clone(), x.mul_(2).sum()
    """
    assert "accuracy" in judge(code=code, outputs={"y": Y, "lse": Y | {"when": "n < 0"}}).failures
    assert passed(judge("ops.py:exchange", code=code, outputs={"x": {"tolerance": "exact"}}))


def test_a_tensor_that_is_replaced_in_the_callers_list(judge, passed):
    code = """
        def xs(x): return [x.clone()]
        def kernel(xs): return xs[0] * 2
        def replaces(xs): return xs.__setitem__(0, xs[0] * 2) or xs[0]
    """
    keys = {"code": code, "inputs": {"x": X, "xs": {"from": "ops.py:xs"}}}
    assert passed(judge(**keys))
    assert "xs[0]: the kernel replaced it" in judge("ops.py:replaces", **keys).failures["inputs"]


def test_noise_hides_no_stale_result(judge, passed, device):
    code = """
        kept = {}
        def right(x): return x * 2 + torch.rand_like(x) * 1e-5
        def stale(x): return right(kept.setdefault(0, x.clone()))
    """
    assert passed(judge("ops.py:right", device, code, **NOISY))
    assert "on other data, y: " in judge("ops.py:stale", device, code, **NOISY).failures["repeat"]


def test_noise_hides_no_stale_replay(judge, streaming):
    assert list(judge("streams.py:stale_in_graphs", streaming, **NOISY).failures) == ["graph"]


def test_if_the_oracle_cannot_judge_other_data_repeat_is_not_run(judge, passed):
    code = "calls = []\ndef oracle(x):\n    calls.append(1)\n    assert len(calls) == 1\n    return x * 2"
    verdict = judge("values.py:returns", code=code, **NOISY, **OWN)
    assert passed(verdict) and verdict.not_run["repeat"].startswith("inconclusive")


@pytest.mark.parametrize("edit", ["x.mul_(0)", "x.data.mul_(0)"])
def test_a_prepare_step_cannot_change_what_the_oracle_sees(judge, device, edit):
    code = f"def prepare(x): return {edit}.clone()\ndef kernel(packed): return packed * 3"
    failures = judge(
        code=code, device=device, implementation={"inputs": {"packed": {"from": "ops.py:prepare"}}}
    ).failures
    assert set(failures) == {"accuracy", "inputs"}
    assert "ops.py:prepare, which prepares packed, edited x" in failures["inputs"]


def test_a_prepare_step_may_repack_in_place_if_the_spec_says_so(judge, passed, streaming):
    code = "def prepare(x): x.copy_(x.flip(1))\ndef kernel(x): return x.flip(1) * 2"
    implementation = {"inputs": {"_packing": {"from": "ops.py:prepare"}}, "skip_checks": {"inputs": "repacks x"}}
    assert passed(judge(code=code, device=streaming, implementation=implementation))


@pytest.mark.parametrize("part", ["None", "__import__('threading').Lock()", "torch.ones(1, requires_grad=True) * 2"])
def test_code_under_test_cannot_edit_an_object_that_the_oracle_reads(judge, part):
    code = f"""
        class Config:
            def __init__(self): self.factor, self.parts = torch.tensor(2), [{part}]
        def config(): return Config()
        def oracle(x, config): return x * config.factor
        def prepare(config): config.factor.zero_()
        def kernel(x, config): return x * config.factor
    """
    keys = {"code": code, "inputs": {"x": X, "config": {"from": "ops.py:config"}}} | OWN
    assert "accuracy" in judge(implementation={"inputs": {"_": {"from": "ops.py:prepare"}}}, **keys).failures
    keys["inputs"]["_"] = {"from": "ops.py:prepare"}  # the spec's own function may
    assert not judge(**keys).failures


@pytest.mark.parametrize("request_", ["x.new_empty(-1 % 2**40)", "__import__('numpy').ones(2**45)"])
def test_a_request_far_beyond_the_cases_size_is_the_kernels_failure(judge, device, request_):
    verdict = judge(code=f"def kernel(x): {request_}", device=device, implementation={"may_reject": {"match": ".*"}})
    assert (verdict.skip, [(finding.check, finding.kind) for finding in verdict.findings]) == (
        None,
        [("run", "out_of_memory")],
    )
    assert "though the case's tensors take 1,776 bytes" in verdict.failures["run"]


@pytest.mark.parametrize(
    ("error", "case_bytes", "free", "is_excess"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."), 64, 0, False),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 16.00 GiB."), 64, 0, True),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 16.00 GiB."), 2**30, 0, False),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate more than 1EB memory."), 2**34, 0, True),
        (MemoryError(), 64, 2**30, False),
        (MemoryError(), 64, 2**34, True),
        (RuntimeError("std::bad_alloc"), 64, 2**34, True),
        (ValueError("failed to allocate 99 TiB"), 64, 2**34, False),
    ],
)
def test_a_shortage_is_told_from_an_excess(monkeypatch, error, case_bytes, free, is_excess):
    monkeypatch.setattr(capacity, "_available", lambda: free)
    assert bool(capacity.describe_excess(error, case_bytes)) == is_excess
