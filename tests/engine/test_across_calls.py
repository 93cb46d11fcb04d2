"""The checks `kept`, `state`, `thread`, `overlap` and `leak`, and `graph` after a larger call."""

import contextlib
import ctypes

import pytest
import torch

import kernelgate
from kernelgate.cases.expansion import expand
from kernelgate.cases.neighbours import complete_plan
from kernelgate.spec import loading

X = {"shape": ["rows", "n"], "dtype": "float32"}
Y = X | {"tolerance": "exact"}
WITH_PEAK = {"x": X, "peak": {"from": f"{__file__.rsplit('/', 2)[0]}/kernels/across.py:peak"}}


@pytest.fixture
def alone(judge, supervisor):
    """The verdict in a fresh worker, since these kernels keep state."""

    def alone(name, *args, skipping=(), **keys):
        supervisor.restart()
        return judge(f"across.py:{name}", *args, implementation={"skip_checks": dict.fromkeys(skipping, "why")}, **keys)

    return alone


@pytest.mark.parametrize("kernel", ["static_output", "ring_of_outputs"])
def test_a_result_that_a_later_call_overwrites(alone, device, kernel):
    verdict = alone(kernel, device)
    assert "a later call overwrote the result" in verdict.failures["kept"]
    assert "skip_checks: {kept: REASON}" in verdict.failures["kept"]
    assert verdict.failures.keys() <= {"kept", "overlap"}


def test_a_ring_that_torch_does_not_own(alone):
    assert list(alone("ring_in_numpy").failures) == ["kept"]


def test_a_kernel_that_overruns_its_own_buffer_is_not_called_without_guards():
    """In the caller's process, that would spoil the heap."""
    held, unguarded = [], []

    def kernel(x):
        held.append(y := torch.empty_like(x).copy_(x * 2))
        if y.untyped_storage().resizable():
            unguarded.append(y)
        else:
            ctypes.memset(y.data_ptr() + y.nbytes, 1, 1)
        return y

    with pytest.raises(AssertionError, match="wrong: bounds failed"):
        kernelgate.check(kernel, lambda x: x * 2, (torch.ones(36, requires_grad=True),))
    assert not unguarded


def test_a_library_may_promise_less(alone, passed):
    assert passed(verdict := alone("static_output", skipping=["kept"])) and "why" in verdict.not_run["kept"]


@pytest.mark.parametrize(
    ("result", "is_fresh", "shared"),
    [
        ("(y := x * 1), y", False, None),
        ("(y := x * 1), y", True, "y is declared `fresh`, but shares memory with z"),
        ("x, x.view(-1).view(x.shape)", False, None),
        ("x * 1, x.view(-1).view(x.shape)", True, "z is declared `fresh`, but shares memory with x"),
        ("torch.stack([x, x], -1).unbind(-1)", True, None),
        ("torch.stack([x, x]).unbind()", True, None),
    ],
)
def test_a_fresh_output_shares_no_memory(judge, device, result, is_fresh, shared):
    code = f"def oracle(x):\n    return x, x\n\ndef kernel(x):\n    return {result}\n"
    outputs = dict.fromkeys("yz", Y | {"fresh": is_fresh})
    failures = judge(device=device, code=code, oracle="ops.py:oracle", outputs=outputs).failures
    assert list(failures) == ["kept"] * bool(shared) and (shared or "") in failures.get("kept", "")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("matmul.allow_tf32 = True", "TF32 in matmuls"),
        ("torch.set_float32_matmul_precision('medium')", "TF32 in matmuls"),
        ("torch.backends.cudnn.allow_tf32 = False", "TF32 in convolutions"),
        (
            "torch.backends.cuda.enable_flash_sdp(False)",
            "flash_sdp in scaled_dot_product_attention: from True to False",
        ),
        ("torch.set_grad_enabled(False)", "grad mode"),
        ("old, matmul.allow_tf32 = matmul.allow_tf32, True; matmul.allow_tf32 = old", None),
        ("old = torch.get_float32_matmul_precision(); [*map(torch.set_float32_matmul_precision, ['high', old])]", None),
        ("with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), torch.autocast('cpu'): pass", None),
    ],
)
def test_a_call_leaves_the_settings_as_it_found_them(judge, line, words):
    failures = judge(
        code=f"matmul = torch.backends.cuda.matmul\ndef kernel(x):\n    {line}\n    return x * 2\n"
    ).failures
    assert list(failures) == ["state"] * bool(words) and (words or "") in failures.get("state", "")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["matmul.allow_tf32 = False"], "TF32 in matmuls"),
        (["torch.set_float32_matmul_precision('high')", "torch.set_float32_matmul_precision('highest')"], "TF32"),
        (["torch.backends.cudnn.allow_tf32 = False", "torch.backends.cudnn.allow_tf32 = True"], "convolutions"),
        (["torch.set_grad_enabled(False)", "torch.set_grad_enabled(True)"], "grad mode: from False to True"),
        (["old, matmul.allow_tf32 = matmul.allow_tf32, False", "matmul.allow_tf32 = old"], None),
        (["old, matmul.fp32_precision = matmul.fp32_precision, 'ieee'", "matmul.fp32_precision = old"], None),
        (
            [
                "old = torch.get_float32_matmul_precision()",
                "torch.set_float32_matmul_precision('medium')",
                "torch.set_float32_matmul_precision(old)",
            ],
            None,
        ),
        (["with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), torch.enable_grad(): pass"], None),
        (["assert not matmul.allow_tf32"], None),
    ],
)
def test_a_setting_that_is_forced_to_its_usual_value(lines, words):
    def kernel(x):
        exec("\n".join(lines), {"torch": torch, "matmul": torch.backends.cuda.matmul})
        return x * 2

    with pytest.raises(AssertionError, match=f"state:\n.*{words}") if words else contextlib.nullcontext():
        kernelgate.check(kernel, lambda x: x * 2, (torch.randn(3),))
    assert torch.is_grad_enabled() and not torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("tolerance", ["auto", "exact"])
@pytest.mark.parametrize(
    ("result", "is_stale"),
    [
        ("x * KEPT.setdefault('w', w.clone()) * x.abs().amax()", True),
        ("x * w * KEPT.setdefault('peak', x.abs().amax())", True),
        ("x * w * x.abs().amax()", False),
    ],
)
def test_a_kernel_that_keeps_part_of_its_first_data(judge, tolerance, result, is_stale):
    code = f"""
        KEPT = {{}}

        def oracle(x, w):
            return x * w * x.abs().amax()

        def kernel(x, w):
            return {result}
    """
    keys = {"inputs": {"x": X, "w": X}, "outputs": {"y": X | {"tolerance": tolerance}}}
    verdict = judge(code=code, oracle="ops.py:oracle", **keys)
    assert list(verdict.failures) == ["repeat"] * is_stale and "repeat" in verdict.checks
    assert ("keep something from an earlier call" in verdict.failures.get("repeat", "")) == is_stale


def test_a_call_leaves_the_current_stream_alone(alone, streaming):
    assert "the current stream" in alone("leaves_its_stream_current", streaming).failures["state"]


@pytest.mark.parametrize("kernel", ["thread_local_raises", "thread_local_default"])
def test_a_kernel_that_works_only_on_the_thread_that_imported_it(alone, device, kernel):
    verdict = alone(kernel, device)
    assert list(verdict.failures) == ["thread"] and "thread-local" in verdict.failures["thread"]
    assert verdict.grade() == ("limited" if kernel == "thread_local_raises" else "wrong")


@pytest.mark.gpu
def test_the_new_thread_has_no_cuda_context(alone):
    assert list(alone("needs_a_context", "cuda").failures) == ["thread"]


def test_other_bits_on_a_new_thread_may_meet_the_tolerance(judge, passed):
    code = """
        import threading

        def kernel(x):
            return x * 2 + 1e-6 * (threading.current_thread() is not threading.main_thread())
    """
    assert passed(judge(code=code, outputs={"y": X | {"tolerance": {"atol": 1e-4}}}))


@pytest.mark.parametrize(
    ("kernel", "inputs", "words"),
    [("one_workspace", {"x": X}, "do they share a workspace"), ("rewrites_staging", WITH_PEAK, "staging buffer")],
)
def test_calls_that_overlap(alone, streaming, kernel, inputs, words):
    failures = alone(kernel, streaming, inputs=inputs, skipping=["graph"]).failures
    assert list(failures) == ["overlap"] and words in failures["overlap"]


def test_a_read_of_shared_memory_that_was_never_written(judge, write, device):
    source = """
        __global__ void k(float* x, float* y) {
          volatile __shared__ float unset[64];
          y[threadIdx.x] = 2 * x[threadIdx.x] + unset[threadIdx.x];
        }
    """
    write("k.cu", source)
    code = """
        import kernelgate.cuda
        SOURCE = kernelgate.cuda.Source(__file__.replace("ops.py", "k.cu"))

        def kernel(x):
            SOURCE.launch("k", 1, 64, x, y := torch.empty_like(x))
            return y
    """
    verdict = judge(device=device, code=code, grids={"g": {"axes": {"rows, n": [[1, 64]]}}})
    cause = "depends on what shared memory held" if device == "cuda" else "or on unset shared memory"
    assert cause in verdict.failures["repeat"]
    assert "unwritten" not in verdict.failures  # y is written, though with poison


@pytest.mark.parametrize(
    ("kernel", "inputs"), [("workspace_for_each_stream", {"x": X}), ("waits_to_rewrite_staging", WITH_PEAK)]
)
def test_their_right_twins_pass(alone, passed, streaming, kernel, inputs):
    assert (
        passed(verdict := alone(kernel, streaming, inputs=inputs, skipping=["graph"])) and "overlap" in verdict.checks
    )


def test_calls_that_cannot_overlap_prove_nothing(judge, passed, streaming):
    assert passed(verdict := judge("streams.py:waits_for_the_device", streaming))
    assert verdict.not_run["overlap"].startswith("inconclusive")


@pytest.mark.parametrize(
    ("kernel", "words"),
    [("regrows_workspace", "memory that the call had freed"), ("regrows_table", "a replay is wrong")],
)
def test_a_graph_that_points_to_regrown_memory(alone, streaming, kernel, words):
    failures = alone(kernel, streaming, skipping=["overlap"]).failures
    assert list(failures) == ["graph"] and words in failures["graph"] and "x [24, 37]" in failures["graph"]


def test_a_staging_buffer_that_holds_only_a_size_shows_after_the_larger_call(alone, streaming):
    assert "after an eager call on a larger shape" in alone("stages_its_size", streaming).failures["graph"]


@pytest.mark.gpu
def test_a_workspace_that_is_resized_under_a_graph(alone):
    assert "had freed" in alone("resizes_workspace", "cuda", skipping=["overlap"]).failures["graph"]


@pytest.mark.parametrize("kernel", ["keeps_outgrown_workspace", "refuses_more_rows", "crashes_on_more_rows"])
def test_the_larger_call_itself_is_not_judged(alone, passed, streaming, kernel):
    assert passed(verdict := alone(kernel, streaming, skipping=["overlap"])) and "graph" in verdict.checks


@pytest.mark.parametrize(
    ("rows", "keys", "larger"),
    [
        ([2, 50, 9], {}, [9, 200, 50]),
        ([50, 2], {}, [200, 50]),
        ([2, 10**6], {}, [8, 4 * 10**6]),
        ([0, 5], {}, [None, 20]),
        ([5], {"domain": {"axes": {"rows": {"range": [1, 12]}, "n": [8]}}}, [10]),
        ([5], {"domain": {"axes": {"rows": [5], "n": [8]}}}, [None]),
    ],
)
def test_the_larger_shape_is_near_and_within_the_domain(spec, rows, keys, larger):
    path = spec("values.py:returns", "cuda", grids={"g": {"axes": {"rows": rows, "n": [8]}}}, **keys)
    plans = map(complete_plan, expand(loading.load(path)))
    assert [plan.neighbours.larger and plan.neighbours.larger.values["rows"] for plan in plans] == larger


@pytest.mark.parametrize(
    ("kernel", "leaks"),
    [
        ("leaks_behind_a_cache", True),
        ("keeps_every_input", True),
        ("keeps_recent_inputs", False),
        ("leaves_garbage", False),
    ],
)
def test_a_leak_but_not_a_bounded_cache(alone, streaming, kernel, leaks):
    verdict = alone(kernel, streaming)
    assert list(verdict.failures) == ["leak"] * leaks and "leak" in verdict.checks


@pytest.mark.parametrize("frees", [False, True])
def test_a_leak_that_begins_in_a_page_which_the_count_overlooks(alone, frees):
    verdict = alone("asks_a_simulated_driver", "fake", params={"frees": frees})
    assert list(verdict.failures) == ["leak"] * (not frees) and "leak" in verdict.checks


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["keeps", "frees", "async keeps", "async frees"])
def test_a_leak_that_bypasses_torch(alone, how):
    verdict = alone("allocates_from_the_driver", "cuda", params={"how": repr(how)})
    assert list(verdict.failures) == ["leak"] * ("keeps" in how)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("static_output", "kept"),
        ("ring_of_outputs", "kept"),
        ("thread_local_default", "thread"),
        *(
            pytest.param(*pair, marks=pytest.mark.gpu)
            for pair in [("one_workspace", "overlap"), ("regrows_workspace", "graph"), ("keeps_every_input", "leak")]
        ),
    ],
)
def test_the_one_line_check_has_them_too(command, write, name, check):
    write(
        "script.py",
        f"""
        import pathlib, torch, kernelgate, kernelgate.by_path
        kernels = kernelgate.by_path.import_file(pathlib.Path({__file__!r}).parents[1] / "kernels/across.py")
        x = torch.randn(6, 37, device="cuda" if torch.cuda.is_available() else "cpu")
        kernelgate.check(kernels.{name}, lambda x: x * 2, (x,))
        """,
    )
    assert f"\n{check}:\n" in command("script").output


def test_the_one_line_check_says_how_to_skip_and_restores_the_setting():
    def kernel(x):
        torch.backends.cudnn.benchmark = True
        return x * 2

    with pytest.raises(AssertionError, match=r'cudnn.benchmark(.|\n)*skip_checks=\["state"\]'):
        kernelgate.check(kernel, lambda x: x * 2, (torch.randn(3),))
    kernelgate.check(kernel, lambda x: x * 2, (torch.randn(3),), skip_checks=["state"])
    assert not torch.backends.cudnn.benchmark
