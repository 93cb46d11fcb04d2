"""`compile: true`. The corpus has faulty operators."""

from dataclasses import replace
from pathlib import Path

import pytest

from kernelgate.cases.compile_cases import backend_for
from kernelgate.cases.expansion import expand
from kernelgate.release import gate, policy
from kernelgate.report import junit
from kernelgate.spec import loading
from kernelgate.spec.vocabulary import CHECKS

T = {"shape": ["rows", "n"], "dtype": "dtype"}
AXES = {"rows": [0, 1, 5, 900], "n": [8], "dtype": ["float16", "float32"], "x.layout": ["dense", "sliced"]}
MANY = {"grids": {"g": {"axes": AXES}}, "inputs": {"x": T}, "outputs": {"y": T}, "implementation": {"compile": True}}


def test_a_few_small_cases_cover_the_dtypes_and_layouts_and_one_is_large(spec):
    cases = expand(loading.load(spec("values.py:returns", **MANY)))
    assert {case.id.split("/")[-1]: backend_for(case) for case in cases if backend_for(case)} == {
        "rows=5,n=8,dtype=float16,x.layout=dense": "inductor",
        "rows=5,n=8,dtype=float32,x.layout=dense": "aot_eager",
        "rows=5,n=8,dtype=float16,x.layout=sliced": "aot_eager",
        "rows=900,n=8,dtype=float16,x.layout=dense": "aot_eager",
    }


def test_a_fake_kernel_that_is_wrong_only_for_long_rows_fails(spec, judge_all):
    code = """
        @torch.library.custom_op("long_rows::twice", mutates_args=[])
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x * 2

        twice.register_fake(lambda x: x.new_empty(len(x), min(x.shape[1], 1024)))

        def kernel(x):
            return twice(x)
    """
    path = spec(code=code, implementation={"compile": True}, grids={"main": {"axes": {"rows": [3], "n": [33, 2000]}}})
    assert [list(verdict.failures) for verdict in judge_all(path)] == [[], ["compile"]]


def test_the_gate_needs_one_case_that_was_compiled(spec, report, write):
    cases = expand(loading.load(spec("values.py:returns", "cuda", **MANY)))
    rules = policy.load(write("release.yaml", "version: 1\nspecs: double.yaml\nrequire_checks: compile"))
    others = report("others.xml", cases[1:], checks=set(CHECKS) - {"compile"})
    assert not gate.decide(junit.read([others, report("first.xml", cases[:1])]), rules).blockers
    uncompiled = report("first.xml", cases[:1], checks=set(CHECKS) - {"compile"})
    [blocker] = gate.decide(junit.read([others, uncompiled]), rules).blockers
    assert "no gated case had the check compile" in blocker.text


def test_a_result_that_is_wrong_only_when_compiled(spec, supervisor):
    code = "def kernel(x):\n    return x * (3 if torch.compiler.is_compiling() else 2)\n"
    [case] = expand(loading.load(spec(code=code)))
    failures = supervisor.run(replace(case.plan(), compiler="aot_eager")).failures
    assert list(failures) == ["compile"] and "the eager one is right" in failures["compile"]


@pytest.mark.slow
def test_the_example_of_a_training_kernel_ships(write, command):
    for path in (Path(__file__).parents[2] / "docs/examples/training").glob("swiglu.*"):
        write(path.name, path.read_text())
    write("release.yaml", "version: 1\nspecs: [swiglu.yaml]\nrequire_checks: [grad, compile]\n")
    run = command("kernelgate", "run", "swiglu.yaml", "--junitxml=report.xml")
    verdict = command("kernelgate", "gate", "report.xml", "--policy", "release.yaml")
    assert run.status == 0 and verdict.output.startswith("SHIP\n"), run.output + verdict.output
    assert all("grad" in case["checks"] for case in run.cases) and any(
        "compile" in case["checks"] for case in run.cases
    )
