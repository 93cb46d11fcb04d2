import pytest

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
