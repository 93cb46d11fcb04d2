import sys
from contextlib import closing

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Mode, Settings, Verdict
from kernelgate.spec import loading
from kernelgate.worker import sanitizer
from kernelgate.worker.protocol import Request

X = {"shape": ["rows", "n"], "dtype": "float32"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("tool", "faulty", "words"),
    [
        ("memcheck", "discards_read_past_end", "Invalid __global__ read"),
        ("racecheck", "staged<false>", "Race reported"),
        ("initcheck", "accumulates", "Uninitialized"),
        ("synccheck", "wrong_mask", "Barrier error"),
    ],
)
def test_each_finding_is_pinned_on_its_case(spec, run, tool, faulty, words):
    names = ["staged<true>", faulty, "plain"]
    path = spec("memory.py:allocating", "cuda", grids={"main": {"axes": {"rows, n": [[6, 37]], "name": names}}})
    outcome = run(path, "--sanitize", tool)
    good, bad, after = outcome.cases
    assert (good["result"], after["result"]) == ("passed", "passed"), outcome.output
    assert tool in good["checks"].split(",")
    assert tool in bad["failed_checks"].split(","), outcome.output
    assert words in bad["text"]
    assert "double.cu:" in bad["text"]


@pytest.mark.gpu
def test_a_cover_sanitizes_one_small_case_for_each_set_of_kernels(spec, run):
    axes = {"rows, n": [[1, 8], [6, 37], [600, 600]], "name": ["plain", "staged<false>"]}
    cases = run(
        spec("memory.py:allocating", "cuda", grids={"g": {"axes": axes}}), "--sanitize=racecheck", "--sanitize-cover"
    ).cases
    sanitized = {
        case["case"].split("/")[-1]: "racecheck" in case["failed_checks"]
        for case in cases
        if "racecheck" in case["checks"]
    }
    assert sanitized == {"rows=6,n=37,name=plain": False, "rows=6,n=37,name=staged<false>": True}


def test_off_a_gpu_the_tool_is_reported_as_not_run(spec, run, write, tmp_path):
    write("bin/compute-sanitizer", "#!/bin/sh\nexit 1\n").chmod(0o755)
    [case] = run(spec("values.py:returns"), "--sanitize=memcheck", CUDA_HOME=str(tmp_path)).cases
    assert "memcheck" not in case["checks"]
    assert "CUDA device" in case["not_run.memcheck"]


@pytest.mark.parametrize("is_new", [False, True])
def test_pips_tool_is_found_and_gets_only_the_options_that_it_has(write, tmp_path, monkeypatch, is_new):
    known = "--max-connections arg" + " --check-tensor-ops arg --initcheck-address-space arg" * is_new
    (tool := write("site/nvidia/cu13/bin/compute-sanitizer", f"#!/bin/sh\necho {known}\n")).chmod(0o755)
    which = sanitizer.shutil.which
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setattr(sanitizer.shutil, "which", lambda name, path: which(name, path=path.rpartition(":")[2]))
    initcheck, memcheck = sanitizer.command_for("initcheck"), sanitizer.command_for("memcheck")
    assert initcheck[0] == str(tool) and "--max-connections=512" in memcheck
    assert ("--check-tensor-ops=yes" in memcheck, "--initcheck-address-space=all" in initcheck) == (is_new, is_new)
    assert "--initcheck-address-space=all" not in memcheck


UNSET_SHARED = """
    __global__ void doubles(const float* x, float* y, int n, int is_set) {
      __shared__ float tile[256];
      if (is_set) tile[threadIdx.x] = 0;
      const float unused = static_cast<volatile float*>(tile)[threadIdx.x];
      if (threadIdx.x < n) y[threadIdx.x] = 2 * x[threadIdx.x];
    }
"""


@pytest.mark.gpu
def test_initcheck_sees_unset_shared_memory(spec, write, run):
    if "--initcheck-address-space=all" not in sanitizer.command_for("initcheck"):
        pytest.skip("this compute-sanitizer checks global memory only")
    code = f"""
        from kernelgate.cuda import Source
        SOURCE = Source({str(write("shared.cu", UNSET_SHARED))!r})
        def kernel(x, y, is_set): SOURCE.launch("doubles", 1, 256, x, y, x.numel(), is_set)
    """
    grids = {"main": {"axes": {"rows, n": [[6, 37]], "is_set": [1, 0]}}}
    outcome = run(spec(code=code, device="cuda", grids=grids), "--sanitize=initcheck")
    assert [case["failed_checks"] for case in outcome.cases] == ["", "initcheck"], outcome.output


@pytest.mark.gpu
def test_twelve_workers_sanitize_a_right_product_together(spec, run):
    """On Hopper, cuBLAS loads its tiles by TMA into shared memory."""
    code = "def kernel(x, n): return x @ (2 * torch.eye(n, dtype=x.dtype, device=x.device))"
    tensor = {"shape": ["rows", "n"], "dtype": "bfloat16"}
    keys = {"inputs": {"x": tensor}, "outputs": {"y": tensor | {"tolerance": "exact"}}}
    grids = {"main": {"axes": {"rows": list(range(64, 64 * 25, 64)), "n": [256]}}}
    outcome = run(
        spec(code=code, device="cuda", grids=grids, **keys), "-n12", "--sanitize=memcheck", "--sanitize=initcheck"
    )
    assert outcome.status == 0, outcome.output
    assert all({"memcheck", "initcheck"} <= set(case["checks"].split(",")) for case in outcome.cases)


def test_a_report_is_pinned_on_its_case_with_a_stand_in_for_the_tool(spec, write, tmp_path, monkeypatch):
    tool = '#!/bin/sh\nwhile [ "${1#--}" != "$1" ]; do shift; done\n[ $# = 0 ] || exec "$@"\n'
    write("bin/compute-sanitizer", tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    code = "def kernel(x): return (len(x) == 2 and print('========= Invalid read')) or x * 2"
    cases = expand(loading.load(spec(code=code, grids={"g": {"axes": {"rows": [1, 2, 3], "n": [4]}}})))
    memcheck = sanitizer.Sanitizer("memcheck")
    with closing(memcheck.launcher):
        verdicts = [memcheck._run(Verdict(), Request(case.plan(), Settings(), Mode.SANITIZE, ".")) for case in cases]
        memcheck.worker.stop()
    assert [verdict.failures for verdict in verdicts] == [{}, {"memcheck": "Invalid read"}, {}]
    assert all(verdict.checks == ("memcheck",) for verdict in verdicts)
