import ctypes
import types

import pytest
import torch

from kernelgate.engine.device.devices import Device
from kernelgate.engine.memory.allocations import Allocations
from kernelgate.engine.memory.poison import HIGH, Poison
from kernelgate.spec.vocabulary import CHECKS

X = {"shape": ["rows", "n"], "dtype": "float32"}
Y = X | {"tolerance": "exact"}
ROUND = {"main": {"axes": {"rows, n": [[6, 36]]}}}  # a multiple of 16 bytes, so the unmapped page touches it
WAYS = ["buffered", "allocating", "operator"]
LOOSE = {"implementation": {"deterministic": False}, "outputs": {"y": X | {"tolerance": {"atol": 1e-4}}}}


@pytest.fixture
def cuda_kernel(judge, device):
    def run(name, way="buffered", **keys):
        implementation = {"kwargs": {"name": repr(name)}} | keys.pop("implementation", {})
        return judge(f"memory.py:{way}", device, implementation=implementation, **keys)

    return run


def only(verdict, *checks):
    """The message of the last of these checks, which must be just those that failed."""
    assert (set(verdict.failures), verdict.error) == (set(checks), None), verdict
    return verdict.failures[checks[-1]]


@pytest.mark.parametrize("way", WAYS)
def test_a_right_kernel_passes_every_check(cuda_kernel, passed, device, way):
    verdict = cuda_kernel("staged<true>", way, grids=ROUND)
    assert passed(verdict)
    assert set(CHECKS) - set(verdict.checks) == {
        "batch",
        "grad",
        "compile",
        "configs",
        "distribution",
        *(["stream", "overlap", "leak", "graph"] * (device == "cpu")),
    }


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("writes_past_end", "y: 1 element written past its end, at its last element + 1"),
        ("writes_before_start", "y: 1 element written before its start, at offset -1"),
        ("adds_past_end", "y: 1 element written past its end"),
        ("copies_past_end", "y: 1 element written past its end"),
    ],
)
def test_one_element_written_outside(cuda_kernel, way, name, words):
    assert words in only(cuda_kernel(name, way), "bounds")


def test_a_write_that_hits_the_unmapped_page_is_still_placed(cuda_kernel):
    assert "y: 1 element written past its end" in only(cuda_kernel("writes_past_end", grids=ROUND), "bounds")


def test_a_write_outside_a_temporary(cuda_kernel):
    assert "float32 [6, 37] buffer that the wrapper" in only(
        cuda_kernel("writes_past_end", "through_temporary"), "bounds"
    )


def test_a_discarded_read_past_the_end(cuda_kernel, passed):
    message = only(cuda_kernel("discards_read_past_end", grids=ROUND), "bounds")
    assert "reads past the end of x" in message
    assert "[5, 35]" in message
    assert passed(cuda_kernel("discards_read_past_end", grids=ROUND, implementation={"skip_checks": {"bounds": "why"}}))


def test_a_read_past_the_end_is_located_in_a_case_that_is_left_out(cuda_kernel):
    keys = {"params": {"more": True}, "features": {"z": "more"}, "outputs": {"y": Y, "z": Y | {"when": "more"}}}
    keys |= {"oracle": "ops.py:oracle", "code": "def oracle(x): return x * 2, x", "grids": ROUND}
    assert cuda_kernel("staged<true>", "allocating", **keys).left_out == ("z",)
    assert "reads past the end of x" in only(cuda_kernel("discards_read_past_end", "allocating", **keys), "bounds")


def test_a_read_before_the_start_that_swallows_nan(cuda_kernel):
    message = only(cuda_kernel("uses_read_before_start"), "bounds")
    assert "the memory around x" in message
    assert "[0, 0] got" in message


@pytest.mark.parametrize("way", [*WAYS, "through_temporary"])
def test_one_element_unwritten(cuda_kernel, way):
    message = only(cuda_kernel("skips_last", way), "accuracy", "unwritten")
    assert "y: 1 of 222 elements" in message
    assert "[5, 36]" in message


def test_an_unwritten_element_that_the_tolerance_would_forgive(cuda_kernel):
    tensor = X | {"dtype": "int32", "fill": "zeros"}
    keys = {"inputs": {"x": tensor}, "outputs": {"y": X | {"dtype": "int32", "tolerance": {"exact_fraction": 0.9}}}}
    assert only(cuda_kernel("skips_last", implementation={"deterministic": False}, **keys), "unwritten")


def test_an_output_that_is_assumed_to_start_at_zero(cuda_kernel, passed):
    assert "y: 222 of 222" in only(cuda_kernel("accumulates"), "accuracy", "unwritten")
    assert passed(cuda_kernel("accumulates", implementation={"skip_checks": {"unwritten": "the caller clears it"}}))


def test_an_ignored_output_element_may_stay_unwritten(cuda_kernel, passed):
    assert passed(cuda_kernel("skips_last", outputs={"y": Y | {"ignore": "[-1, -1]"}}))


def test_right_values_that_equal_the_poisons_raise_no_alarm(judge, passed, device):
    tensor = {"shape": ["rows", "n"], "dtype": "uint8"}
    keys = {"inputs": {"x": tensor | {"fill": {"values": [255, 123, 251, 0]}}}, "oracle": "ops.py:kernel"}
    keys["outputs"] = {"y": tensor | {"tolerance": "exact"}}
    assert passed(judge(code="def kernel(x): return x.clone()", device=device, **keys))


def test_a_dirty_workspace(judge, passed, device):
    inputs = {"x": X, "work": X | {"scratch": True}}
    assert passed(judge("memory.py:clean_workspace", device, inputs=inputs))
    assert "scratch tensor work" in only(
        judge("memory.py:dirty_workspace", device, inputs=inputs), "accuracy", "repeat"
    )
    assert passed(
        judge("memory.py:dirty_workspace", device, inputs=inputs | {"work": inputs["work"] | {"fill": "zeros"}})
    )
    assert "y: 222 of 222" in only(judge("memory.py:keeps_dirty_workspace", device), "repeat")


def test_an_input_overwritten(cuda_kernel):
    message = only(cuda_kernel("overwrites_input"), "inputs")
    assert "x: 1 of 222 elements changed" in message
    assert "[1, 3] got 0.0" in message


@pytest.mark.parametrize("region", ["[:, n:]", {"from": "ops.py:padding"}])
@pytest.mark.parametrize("deterministic", [True, False])
def test_padding_that_leaks(judge, passed, device, region, deterministic):
    def verdict(kernel, **extra):
        code = "def oracle(x, n): return x[:, :n] * 2\ndef padding(n): return torch.arange(n + 3) >= n"
        inputs = {"x": {"shape": ["rows", "n + 3"], "dtype": "float32", "ignore": region} | extra}
        keys = {"oracle": "ops.py:oracle", "inputs": inputs, "implementation": {"deterministic": deterministic}}
        return judge(f"memory.py:{kernel}", device, code, **keys)

    assert passed(verdict("unpadded"))
    assert "the ignored region of x" in only(verdict("padding_leaks"), "accuracy", "ignored")
    assert "the ignored region of x" in only(verdict("padding_leaks_through_max"), "ignored")
    assert "the ignored region of x" in only(verdict("counts_valid_padding"), "ignored")
    assert passed(verdict("padding_leaks", poison=30000))
    assert only(verdict("padding_leaks_through_max", poison=30000), "accuracy", "ignored")


def test_strides_ignored(judge, cuda_kernel, device):
    padded = {"strides": ["n + 1", 1]}
    message = only(judge("memory.py:ignores_strides", device, inputs={"x": X | padded}), "accuracy", "bounds")
    assert "the gaps between the strides of x" in message
    assert "[1, 0] got" in message
    message = cuda_kernel("plain", outputs={"y": Y | padded}).failures["bounds"]
    assert "y: 5 elements written in the gaps between its strides, at offset 37 to 189" in message


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ("cached_by_address", "cached by address"),
        ("cached_by_shape", "first call's result"),
        ("keeps_first_pointer", "y:"),
        ("keeps_last_pointer", "y:"),
    ],
)
def test_a_stale_result(judge, device, kernel, words):
    assert words in judge(f"memory.py:{kernel}", device).failures["repeat"]


def test_autotuning(judge, device):
    verdict = judge("memory.py:autotuned_in_place", device, outputs={"x": {"tolerance": "exact"}})
    assert "x: 222 of 222 elements are wrong" in only(verdict, "repeat", "accuracy")
    assert "after the first" in only(judge("memory.py:autotuning_fills_in", device), "repeat", "unwritten")


def test_a_missing_barrier(cuda_kernel, device):
    verdict = cuda_kernel("staged<false>")
    if device == "cpu":
        assert "is a barrier missing?" in only(verdict, "repeat")
    assert {"accuracy", "repeat"} & verdict.failures.keys()
    assert "y: " in "".join(verdict.failures.values())


def test_a_misaligned_vector_access_is_a_fault_that_cannot_be_a_rejection(cuda_kernel, passed):
    keys = {"grids": ROUND, "implementation": {"may_reject": {"match": ".*"}}}
    assert "misaligned address" in only(cuda_kernel("loads_vectors", inputs={"x": X | {"offset": 1}}, **keys), "run")
    assert passed(cuda_kernel("loads_vectors", **keys))


def test_an_empty_case_passes_unless_it_launches_an_empty_grid(judge, cuda_kernel, passed, device):
    empty = {"main": {"axes": {"rows, n": [[0, 5]]}}}
    assert "invalid launch configuration" in only(cuda_kernel("plain", grids=empty), "run")
    assert passed(
        judge("memory.py:clean_workspace", device, grids=empty, inputs={"x": X, "work": X | {"scratch": True}})
    )


def test_views_of_one_tensor_written_in_place(judge, passed, device):
    code = """
        def q(packed): return packed[:, 0]
        def k(packed): return packed[:, 1]
        def oracle(q, k): return q * 2, k * 2
        def kernel(q, k): q.mul_(2), k.mul_(2)
        def spills(packed): packed.mul_(2)
    """
    inputs = {"packed": X | {"shape": ["rows", 3, "n"]}, "q": {"from": "ops.py:q"}, "k": {"from": "ops.py:k"}}
    keys = {"oracle": "ops.py:oracle", "inputs": inputs, "outputs": {name: {"tolerance": "exact"} for name in "qk"}}
    assert passed(judge("ops.py:kernel", device, code, **keys))
    assert "only the last index (2) of dim 1" in only(judge("ops.py:spills", device, code, **keys), "inputs")


def test_an_ignored_region_of_a_tensor_written_in_place_may_be_left_or_filled_but_not_spoilt(judge, passed, device):
    code = """
        def kernel(x): x[1] = x[0]
        def oracle(x): return kernel(x) or x
        def spills(x): x[1:3] = x[0]
    """
    keys = {
        "oracle": "ops.py:oracle",
        "inputs": {"x": X | {"ignore": "[1:]"}},
        "outputs": {"x": {"tolerance": "exact"}},
    }
    assert passed(judge("ops.py:kernel", device, code, **keys))
    assert "only row 2" in only(judge("ops.py:spills", device, code, **keys), "accuracy")


def test_a_kernel_that_is_not_deterministic_is_held_to_the_tolerance(judge, passed, device):
    assert passed(judge("memory.py:jitters", device, **LOOSE))
    assert only(judge("memory.py:jitters", device, outputs=LOOSE["outputs"]), "repeat")
    assert only(judge("memory.py:goes_wrong_later", device, **LOOSE), "repeat")


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["grows_its_buffer", "many_temporaries"])
def test_guards_do_not_get_in_a_right_wrappers_way(judge, passed, device, kernel):
    assert passed(judge(f"memory.py:{kernel}", device))


def test_a_cached_workspace_is_watched_in_later_cases_and_may_grow(spec, judge_all, passed, device):
    growing = {"main": {"axes": {"rows": [6], "n": [37, 38]}}}
    good, bad = judge_all(spec("memory.py:outgrows_its_workspace", device, grids=growing))
    assert passed(good)
    assert "6 elements written past its end" in only(bad, "bounds")
    less = {"skip_checks": dict.fromkeys(["overlap", "graph"], "it has one workspace, and regrows it")}
    assert all(map(passed, judge_all(spec("memory.py:resizes_its_workspace", device, None, less, grids=growing))))


def test_a_permitted_refusal_may_do_no_damage(judge, device):
    verdict = judge("memory.py:spoils_then_refuses", device, implementation={"may_reject": {"match": "unsupported"}})
    assert only(verdict, "inputs")


def test_the_checks_share_their_calls(judge, passed, device):
    code = "def kernel(x): return print('kernel') or x + x\ndef oracle(x): return print('oracle') or x + x"
    verdict = judge(code=code, device=device, oracle="ops.py:oracle")
    assert passed(verdict)
    assert verdict.printed.split().count("oracle") == 2
    # A delay that the host outruns is tried again, and a worker's first cases repeat some trials.
    assert verdict.printed.split().count("kernel") in ([5, 6] if device == "cpu" else range(13, 60))


def test_other_data_stays_valid_beside_a_count_and_a_shape_that_follow_from_the_data(judge, passed, device):
    code = """
        def longest(lengths): return int(lengths.max())
        def kept(flags): return flags.nonzero()
        def oracle(x): return x * 2
        def kernel(x, lengths, longest, flags, kept):
            assert lengths.max() == longest and torch.equal(kept, flags.nonzero())
            return x * 2
    """
    inputs = {"x": X, "lengths": {"shape": [4], "dtype": "int32"}, "flags": {"shape": [999], "dtype": "bool"}}
    inputs |= {name: {"from": f"ops.py:{name}"} for name in ("longest", "kept")}
    implementation = {"skip_checks": {"graph": "it reads values on the host"}}
    assert passed(judge(code=code, device=device, oracle="ops.py:oracle", inputs=inputs, implementation=implementation))


def test_global_state_reaches_neither_an_oracle_nor_a_later_call(spec, judge_all, device):
    code = """
        torch.set_num_threads(13)
        def state(x):
            stream = x.is_cuda and torch.cuda.current_stream() == OWN
            return [stream, torch.backends.cuda.matmul.allow_tf32, torch.get_default_dtype() != torch.float32,
                    not torch.is_grad_enabled(), torch.tensor(1e-40).item() == 0, torch.zeros(1).is_meta]
        OWN = torch.cuda.is_available() and torch.cuda.Stream()
        def oracle(x):
            assert not any(state(x)) and not torch.backends.cudnn.allow_tf32 and torch.get_num_threads() != 13
            return x * 2
        def kernel(x):
            assert not any(state(x)) and torch.get_num_threads() == 13
            y = x * 2
            torch.backends.cuda.matmul.fp32_precision = "tf32"
            torch.set_default_dtype(torch.float64), torch.set_default_device("meta")
            torch.set_grad_enabled(False), torch.set_flush_denormal(True)
            if x.is_cuda: torch.cuda.set_stream(OWN)
            return y
    """
    path = spec(code=code, device=device, oracle="ops.py:oracle", grids={"main": {"axes": {"rows": [2], "n": [3, 4]}}})
    assert [list(verdict.failures) for verdict in judge_all(path)] == [["state"], ["state"]]


@pytest.mark.parametrize("where", ["inputs", "oracle", "kernel"])
def test_too_little_memory_is_a_skip(judge, device, where):
    code = """
        def kernel(x): return x + x
        def greedy(x): return x.new_empty(2**45)
        def crowded(x): raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")
    """
    keys = {
        "inputs": {"grids": {"main": {"axes": {"rows, n": [[2**20, 2**20]]}}}},
        "oracle": {"oracle": "ops.py:greedy"},
        "kernel": {"call": "ops.py:crowded"},
    }
    verdict = judge(code=code, device=device, **keys[where])
    assert (verdict.failures, verdict.error) == ({}, None)
    assert "too little memory" in verdict.skip


@pytest.mark.gpu
def test_a_case_past_two_to_the_31_elements(judge, passed):
    code = """
        def oracle(x): return x ^ 1
        def kernel(x, y): torch.bitwise_xor(x, 1, out=y)
        def wraps(x, y):
            kernel(x, y)
            y.view(-1)[2**31:] = y.view(-1)[:y.numel() - 2**31]
    """
    tensor = X | {"dtype": "uint8"}
    keys = {"grids": {"main": {"axes": {"rows, n": [[65540, 32768]]}}}, "inputs": {"x": tensor}}
    keys |= {"outputs": {"y": tensor | {"tolerance": "exact"}}, "oracle": "ops.py:oracle", "code": code}
    assert passed(judge("ops.py:kernel", "cuda", **keys))
    assert "only rows from 65536" in only(judge("ops.py:wraps", "cuda", **keys), "accuracy")


@pytest.mark.parametrize("kernel", ["last_column_wrong", "aborts"])
def test_a_failure_is_saved_and_a_pass_is_not(judge, device, tmp_path, kernel):
    settings = {"save_failures": tmp_path / "failures"}
    judge("values.py:returns", device, settings=settings)
    assert not settings["save_failures"].exists()
    saved = torch.load(judge(f"values.py:{kernel}", device, settings=settings).saved)
    assert saved["case"] == "double/impl/main/rows=6,n=37"
    assert torch.equal(saved["expected"]["y"], saved["inputs"]["x"] * 2)
    if kernel == "last_column_wrong":
        assert (saved["outputs"]["y"] != saved["expected"]["y"]).nonzero()[:, 1].tolist() == [36] * 6


@pytest.mark.parametrize("victim", ["a", "b", "x"])
def test_of_several_small_inputs_the_one_that_was_damaged_is_named(judge, device, victim):
    code = f"def kernel(a, b, x):\n    y = x * 2\n    {victim}.view(-1)[2] += 1\n    return y"
    inputs = {
        name: {"shape": ["rows", "n"], "dtype": dtype}
        for name, dtype in zip("abx", ["int8", "float16", "float32"], strict=True)
    }
    failures = judge(code=code, device=device, inputs=inputs).failures
    assert list(failures) == ["inputs"] and failures["inputs"].startswith(f"{victim}: 1 of 222 elements changed")


@pytest.mark.parametrize("overruns", [False, True])
def test_buffers_like_the_last_calls_are_poisoned_ahead_and_cost_no_wait(overruns):
    waits = []
    stream = types.SimpleNamespace(synchronize=lambda: waits.append(None))
    device = Device("cpu", torch.cpu, torch.device("cpu"))
    device.has_streams, device.current_stream = True, lambda: stream
    sizes, poison = [], Poison(HIGH)
    for expected_waits in (2, 0):
        waits.clear()
        allocations = Allocations(device, poison, True, sizes)
        with allocations.watching():
            buffers = [torch.empty(100, dtype=torch.uint8), torch.empty(7, dtype=torch.uint8)]
        assert len(waits) == expected_waits and all(buffer.eq(HIGH).all() for buffer in buffers)
        if overruns:
            ctypes.memset(buffers[1].data_ptr() + 7, 0, 1)
        assert [finding.check for finding in allocations.damage({}, regions_hold=False)] == ["bounds"] * overruns
        del buffers
