"""A refusal is a deliberate complaint, costs no shape, and is never a pass."""

import pytest
import torch
import torch.nn.functional as F
import yaml

from kernelgate.engine.usercode.refusals import is_deliberate
from kernelgate.release import gate, policy
from kernelgate.report import junit
from kernelgate.report.coverage import DECLINED, JUDGED, Coverage, Promise, Trial

A, B, CUBE = torch.ones(3, 4), torch.ones(5, 6), torch.ones(2, 3, 4)
TENSOR = {"shape": ["rows", "n"], "dtype": "float32"}


def raising(error):
    raise error


def rethrown():
    try:
        A @ B
    except RuntimeError as error:
        raise ValueError("the kernel failed") from error


def unpacked():
    _, _ = CUBE.shape


def asserted():
    assert A.shape == B.shape, "shape mismatch"


def error_of(function):
    with pytest.raises(Exception) as caught:
        function()
    return caught.value


@pytest.mark.parametrize(
    "function",
    [
        *(lambda: A @ B, lambda: A + B, lambda: A @ B[0], lambda: A[0] @ B[0], lambda: CUBE @ CUBE, lambda: A.view(5)),
        *(lambda: torch.cat([A, B]), lambda: torch.stack([A, B]), lambda: A.expand(5, 4), lambda: A.clone().copy_(B)),
        *(lambda: A[0].clone().add_(A), lambda: A.split([1, 1]), lambda: A.narrow(0, 2, 5), lambda: A.permute(0, 1, 2)),
        *(lambda: A.unflatten(1, (3, 3)), lambda: A[:0].view(0, -1), lambda: A.topk(9), lambda: A.sum(4)),
        *(lambda: torch.einsum("ab,bc", A, B), lambda: F.linear(A, B), lambda: F.layer_norm(A, (6,), B[0])),
        *(lambda: A.gather(0, B.long()), lambda: A.masked_fill(B > 0, 0), lambda: torch.where(B > 0, A, 0)),
        *(lambda: F.cross_entropy(A, B[0].long()), lambda: F.conv1d(CUBE, B[None]), lambda: A @ A.T.double()),
        *(lambda: A.item(), lambda: bool(A), lambda: torch.empty(-1), lambda: torch.bmm(CUBE, CUBE)),
        *(lambda: F.scaled_dot_product_attention(CUBE, B[None], B[None]), lambda: A.repeat(2), lambda: len(None)),
        *(
            lambda: A.numpy() + B.numpy(),
            lambda: A.numpy().reshape(5),
            lambda: A.numpy() @ B.numpy(),
            rethrown,
            unpacked,
        ),
        lambda: A.as_strided([99], [1]),
        lambda: raising(RuntimeError("CUDA driver error: invalid argument")),
        lambda: raising(RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED")),
        lambda: raising(RuntimeError("cuDNN Frontend error: the plan could not be run")),
        lambda: raising(RuntimeError("kernel launch failed: too many resources requested for launch")),
        lambda: raising(RuntimeError("Error building extension 'mine'")),
        lambda: raising(type("CompilationError", (Exception,), {})("at 3:4: arange's range must be a power of 2")),
        lambda: raising(type("OutOfResources", (Exception,), {})("out of resource: shared memory")),
    ],
)
def test_an_accident_is_no_refusal(function):
    assert not is_deliberate(error := error_of(function)), error


@pytest.mark.parametrize(
    "function",
    [
        *(asserted, lambda: A.T.view(-1), lambda: torch.mm(CUBE, A), lambda: A.int().softmax(0)),
        lambda: {torch.float16: 1}[A.dtype],
        lambda: A.bfloat16().numpy(),
        lambda: torch._check(False, lambda: "params and grads must have same dtype, device, and layout"),
        lambda: torch._check(False, lambda: "x and y must have same dtype and memory format"),
        lambda: torch._check(False, lambda: "Expected size 4 in channels_last order"),
        lambda: torch._check(False, lambda: "x must match a non-overlapping tensor"),
        lambda: torch._check(False, lambda: "x must match a dense tensor"),
        lambda: raising(ValueError("n is out of range: the sizes must match the tile's")),
        lambda: raising(NotImplementedError()),
        lambda: raising(RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED")),
        lambda: raising(type("CompileTimeAssertionFailure", (Exception,), {})("N must be even")),
    ],
)
def test_a_complaint_is_a_refusal(function):
    assert is_deliberate(error := error_of(function)), error


@pytest.mark.parametrize(
    ("match", "is_excused"),
    [
        *((match, False) for match in (".", ".*", "RuntimeError", "^RuntimeError.*", r"\w+ \w+", "shape")),
        *((match, True) for match in ("cannot be multiplied", "^RuntimeError: mat1 and", "mat1 and mat2|.")),
    ],
)
def test_only_a_pattern_that_names_a_crash_excuses_it(judge, match, is_excused):
    verdict = judge(code="def kernel(x):\n    return x @ x", implementation={"may_reject": {"match": match}})
    assert (verdict.evidence == "rejected", list(verdict.failures)) == (is_excused, [] if is_excused else ["run"])
    assert is_excused or "spells out" in verdict.failures["run"]


def test_a_failed_launch_on_a_view_is_no_refusal(judge):
    code = "def kernel(x):\n    raise RuntimeError('CUDA driver error: invalid argument')"
    grids = {"main": {"axes": {"rows, n, x.layout": [[3, 5, "sliced"]]}}}
    assert list(judge(code=code, grids=grids).failures) == ["run"]


OPS = """
    def oracle(x, bias, mode):
        return x * 2 if bias is None else x * 2 + bias

    def right(x, mode):
        assert x.is_contiguous() and mode == "b"
        return x * 2

    def wrong(x, mode):
        return right(x, mode) + (x.shape[1] > 6)

    def narrow(x, mode):
        assert x.shape[1] == 4
        return x * 2

    def renamed(x, attn_bias=None):
        return x * 2
"""
KEYS = {
    "code": OPS,
    "oracle": "ops.py:oracle",
    "params": {"biased": False},
    "features": {"bias": "biased"},
    "domain": {"axes": {"rows": [3], "n": {"range": [4, 40]}, "mode": ["a", "b", "c"]}, "may_reject": {"match": "."}},
    "grids": {
        "main": {
            "axes": {
                "rows": [3],
                "n, mode, biased, x.layout": [
                    [4, "b", False, "dense"],
                    [7, "b", False, "sliced"],
                    [8, "b", True, "dense"],
                    [9, "a", False, "dense"],
                    [10, "c", True, "transposed"],
                ],
            }
        }
    },
    "inputs": {"x": TENSOR, "bias": TENSOR | {"when": "biased"}},
}


def decision(write, report):
    rules = write("release.yaml", yaml.safe_dump({"version": 1, "specs": ["double.yaml"]}))
    return gate.decide(junit.read([report]), policy.load(rules))


def test_a_value_that_a_param_gives_counts_as_judged(spec, run):
    domain = {"axes": {"n": {"range": [1, 9]}, "rows": [2, 5]}}
    outcome = run(spec("values.py:oracle", params={"rows": 2}, domain=domain, grids={"main": {"axes": {"n": [3]}}}))
    assert "not judged: n = 1 to 2, 4 to 9; rows = 5\n" in outcome.output


def test_a_refusal_costs_no_shape(spec, run, command):
    outcome = run(path := spec("ops.py:wrong", **KEYS))
    assert [case["result"] for case in outcome.cases] == ["passed", *["failure"] * 4]
    stand_ins = ["x.layout=dense", "biased=false", "mode=b", "mode=b,biased=false,x.layout=dense"]
    assert [case["stand_in"] for case in outcome.cases[1:]] == stand_ins
    assert "its shape was judged with" in outcome.cases[1]["text"]
    shrunk = command("kernelgate", "shrink", path, "--case", outcome.cases[3]["case"])
    assert shrunk.status == 0 and "n=7,mode=b" in shrunk.output


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_refusal_is_never_a_pass_and_the_run_says_what_it_proved(spec, run, write, workers):
    outcome = run(spec("ops.py:right", **KEYS), "-n", workers)
    assert outcome.status == 0 and "1 passed, 2 skipped, 2 refused" in outcome.output
    assert sorted(case["result"] for case in outcome.cases) == ["passed", *["skipped"] * 4]
    assert "double/impl: 5 of 5 shapes judged\n  judged: n = 4 to 10" in outcome.output
    assert "not judged: n = 11 to 40; mode = a, c; biased = true; x.layout = sliced, transposed" in outcome.output
    decided = decision(write, outcome.report)
    assert not decided.blockers and decided.summary.startswith("1 of 5 cases passed, 2 refused")
    assert decided.proved[0][0] == "double/impl: 5 of 5 shapes judged"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("implementation", "is_excused"),
    [({}, False), ({"may_reject": {"match": ".", "when": "n > 4"}}, True), ({"where": "n < 8"}, True)],
)
def test_under_half_of_the_shapes_is_no_pass_unless_the_spec_says_which(spec, run, write, implementation, is_excused):
    outcome = run(spec("ops.py:narrow", implementation=implementation, **KEYS))
    assert (outcome.status, "only 1 of its 5 shapes were judged" in outcome.output) == (1 - is_excused, not is_excused)
    assert ("excused: " in outcome.output) == is_excused
    assert ["under half" in blocker.text for blocker in decision(write, outcome.report).blockers] == [True] * (
        not is_excused
    )


def test_a_part_of_a_spec_may_judge_little(spec, run):
    assert run(spec("ops.py:narrow", **KEYS), "--case", "*mode=b*").status == 0


@pytest.mark.slow
def test_a_feature_under_another_name_is_a_mistake_unless_the_kernel_says_that_it_lacks_it(spec, run):
    outcome = run(spec("ops.py:renamed", **KEYS))
    assert (
        outcome.status == 2 and "takes `attn_bias`, which the spec cannot fill, and takes no `bias`" in outcome.output
    )
    assert run(spec("ops.py:renamed", implementation={"lacks": ["bias"]}, **KEYS)).status == 0
    assert run(spec("ops.py:renamed", implementation={"kwargs": {"attn_bias": "bias"}}, **KEYS)).status == 1
    outcome = run(spec("ops.py:renamed", implementation={"lacks": ["bais"]}, **KEYS))
    assert outcome.status == 2 and "did you mean 'bias'" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("oracle", "kernel", "status"),
    [("picky", "right", 1), ("oracle", "narrow", 1), ("oracle", "right", 0)],
)
def test_explore_must_judge_most_of_a_declared_domain(spec, command, oracle, kernel, status):
    code = OPS + "\n    def picky(x, bias, mode):\n        assert x.shape[1] == 4\n        return x * 2"
    grids = {"main": {"axes": {"rows, n, mode": [[3, 4, "b"]]}}}
    path = spec(f"ops.py:{kernel}", **KEYS | {"code": code, "oracle": f"ops.py:{oracle}", "grids": grids})
    outcome = command("kernelgate", "explore", path, "--time=2")
    assert (outcome.status, "under half" in outcome.output) == (status, bool(status)), outcome.output


def test_a_failure_that_is_run_again_and_passes_still_fails(spec, run, tmp_path):
    pytest.importorskip("pytest_rerunfailures")
    code = f"""
        def kernel(x):
            is_first = not os.path.exists({str(tmp_path / "seen")!r})
            open({str(tmp_path / "seen")!r}, "w").close()
            return x * 2 + is_first
    """
    outcome = run(spec(code=code), "--reruns=1")
    assert outcome.status == 1 and "A later pass does not outweigh a failure" in outcome.output


def test_a_value_that_the_judged_cases_have_by_default_is_not_called_unjudged(spec, run):
    grids = {"main": {"axes": {"rows, n": [[2, 3]]}}}
    grids["more"] = {"axes": {"rows, n, x.values": [[2, 4, "normal"]], "mode": [0, 1]}, "may_reject": {"match": "."}}
    code = "def kernel(x, mode):\n    assert x.shape[1] == 3\n    return x + x"
    assert "  not judged: n = 4; mode = 1\n" in run(spec(code=code, grids=grids, params={"mode": 0})).output


def test_what_was_proved_does_not_depend_on_the_order_of_results():
    trials = [Trial({"n": 4}, JUDGED)]
    trials += [Trial({"n": 4, f"{name}.layout": kind}, DECLINED) for name in "xy" for kind in ("sliced", "transposed")]
    forward, backward = (Coverage(Promise({"n": [4, 4]}, {}, []), order) for order in (trials, trials[::-1]))
    assert forward.lines() == backward.lines() and "x.layout = sliced, transposed" in forward.lines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "is_refusal"), [("raise RuntimeError('batch size must be positive')", True), ("1 / len(q)", False)]
)
def test_attention_may_refuse_an_empty_batch_on_purpose(write, judge_all, body, is_refusal):
    write("ops.py", f"def kernel(q, k, v):\n    {body}")
    mine = "{call: ops.py:kernel, device: cpu, forward_only: true, where: batch == 0}"
    [verdict] = judge_all(write("mine.yaml", f"version: 1\nextends: attention\nimplementations: {{mine: {mine}}}"))
    assert (verdict.evidence == "rejected", "run" in verdict.failures) == (is_refusal, not is_refusal)
