"""A case that fails alone fails anywhere in a run. Each kernel here is wrong only for n = 64, which comes late."""

import gc

import pytest
import torch

import kernelgate

LATE = {"g": {"axes": {"rows": [2], "n": [7, 96, 31, 32, 64]}}}
KERNEL = """
    import itertools, numpy
    kept, turn, SPACE = [], itertools.count(), torch.empty(999, device="{device}")
    RING = [numpy.empty((2, 64), numpy.float32) for _ in range(8)]

    def regrown(x):
        if not kept or len(kept[0]) < x.numel():
            kept[:] = [x.new_empty(x.numel())]
        if x.is_cuda:
            return kept[0][: x.numel()].view(x.shape)
        import ctypes  # a graph holds an address, and the fake device's would hold the tensor
        memory = (ctypes.c_float * x.numel()).from_address(kept[0].data_ptr())
        return torch.frombuffer(memory, dtype=torch.float32).view(x.shape)

    def kernel(x):
        if x.shape[1] == 64:
            {fault}
        return x * 2
"""
FAULTS = {
    "kept": "return torch.from_numpy(RING[next(turn) % 8]).copy_(x * 2)",
    "state": "torch.backends.cuda.matmul.allow_tf32 = False",
    "leak": "kept.extend([x * 2] if next(turn) % 8 == 0 else [])",
    # As with short launches, most pairs of calls miss each other.
    "overlap": "return (SPACE[: x.numel()].view(x.shape) if next(turn) % 7 < 2 else x * 1).copy_(x) * 2",
    "graph": "return regrown(x).copy_(x) * 2",
}


@pytest.fixture
def failed_checks(spec, judge_all, supervisor):
    def failed_checks(check, device, **keys):
        supervisor.restart()
        code = KERNEL.format(device="cuda" if device == "cuda" else "cpu", fault=FAULTS[check])
        skipped = {"skip_checks": {"overlap": "one workspace"}} if check == "graph" else None
        verdicts = judge_all(spec(device=device, code=code, implementation=skipped, **keys))
        assert not any(verdict.error or verdict.skip for verdict in verdicts), verdicts
        return [list(verdict.failures) for verdict in verdicts]

    return failed_checks


@pytest.mark.parametrize("check", ["kept", "state"])
def test_a_late_case_on_a_cpu(failed_checks, check):
    assert failed_checks(check, "cpu", grids=LATE) == [[], [], [], [], [check]]


@pytest.mark.parametrize("check", ["leak", "overlap"])
def test_a_late_case_on_a_device(failed_checks, streaming, check):
    assert failed_checks(check, streaming, grids=LATE) == [[], [], [], [], [check]]


def test_the_largest_case_does_not_hide_a_regrown_workspace_from_later_ones(failed_checks, streaming):
    grids = {"g": {"axes": {"rows": [9, 3, 2], "n": [64]}}}
    domain = {"axes": {"rows": {"range": [1, 9]}, "n": [64]}}
    assert failed_checks("graph", streaming, grids=grids, domain=domain) == [[], ["graph"], ["graph"]]


def test_a_late_case_that_is_not_the_largest_gets_its_larger_call(failed_checks, streaming):
    grids = {"g": {"axes": {"rows, n": [[9, 64 * 10**4], [2, 64]]}}}
    assert failed_checks("graph", streaming, grids=grids) == [[], ["graph"]]


@pytest.mark.gpu
def test_a_kernel_that_leaks_nothing_causes_no_full_collection():
    generations, x = [], torch.randn(6, 37, device="cuda")
    kernelgate.check(lambda x: x * 2, lambda x: x * 2, (x,))
    gc.collect()
    gc.callbacks.append(note := lambda _, details: generations.append(details["generation"]))
    try:
        kernelgate.check(lambda x: x * 2, lambda x: x * 2, (x,))
    finally:
        gc.callbacks.remove(note)
    assert 2 not in generations


@pytest.mark.parametrize("body", ["pass", "cycle = [x * 3]; cycle.append(cycle)", "last[:] = [x]"])
def test_nor_does_garbage_or_a_last_argument_that_is_kept(judge, passed, streaming, body):
    code = f"""
        import gc
        last = []
        gc.set_threshold(10**9)
        gc.callbacks.append(lambda _, details: details["generation"] == 2 and print("a full collection"))

        def kernel(x):
            {body}
            return x * 2
    """
    verdict = judge(device=streaming, code=code, implementation={"skip_checks": {"graph": "not the subject"}})
    assert passed(verdict) and "leak" in verdict.checks and not verdict.printed
