"""`--save-failures`, as a user gives it, and with each way of naming a kernel."""

import json
import re
import subprocess
import sys

import pytest
import torch

from kernelgate.reproducers.order import REPORT, SCRIPT

TWO_FAULTS = """
def kernel(x):
    if FAULTY and x.shape[1] == 3: raise KeyError("no tile of that width")
    return x * 2 + FAULTY * (x.shape[1] > 4)
"""
GRIDS = {"main": {"axes": {"rows": [2, 3], "n": [3, 4, 8, 9]}}}
ONE_FAULT = "def kernel(x): return x * 2 + FAULTY * (x.shape[1] > 4)"


@pytest.fixture
def folders(tmp_path):
    """Those that a run names, which are all that it has made."""

    def folders(outcome):
        named = sorted((tmp_path / name).parent for name in re.findall("    script: (.*)", outcome.output))
        others = sorted(path for path in (tmp_path / "failures").iterdir() if path.suffix != ".pt")
        assert named == others and outcome.status == 1, outcome.output
        return named

    return folders


@pytest.mark.slow
def test_a_clear_failure_is_shown_before_a_smaller_faint_one(library, spec, run, folders):
    library("def oracle(x): return x / 3\ndef kernel(x): return x / 3 * (1.5 if x.shape[1] > 4 else 1 + 2e-5)")
    outputs = {"y": {"shape": ["rows", "n"], "dtype": "float32"}}
    [folder] = folders(run(spec(grids=GRIDS, outputs=outputs, oracle="ops.py:oracle"), "--save-failures=failures"))
    assert "n=5" in (folder / REPORT).read_text()


@pytest.mark.parametrize("more", [[], pytest.param(["-n2"], marks=pytest.mark.slow)], ids=["alone", "xdist"])
def test_each_fault_gets_one_beside_the_tensors_of_each_case(library, spec, run, folders, trials, tmp_path, more):
    library(TWO_FAULTS)
    outcome = run(spec(grids=GRIDS), "--save-failures=failures", *more)
    assert [folder.name[:-9] for folder in folders(outcome)] == ["double-impl-accuracy", "double-impl-run"]
    failed = {case["case"] for case in outcome.cases if case["result"] == "failure"}
    assert {torch.load(file)["case"] for file in (tmp_path / "failures").glob("*.pt")} == failed and len(failed) == 6
    assert "rows=1,n=5" in (folders(outcome)[0] / REPORT).read_text()

    (tmp_path / "ops.py").write_text("def kernel(x): raise KeyError('something else')")
    assert [trials.quickly(folder / SCRIPT).status for folder in folders(outcome)] == [2, 2]
    (tmp_path / "ops.py").unlink()
    assert [trials.quickly(folder / SCRIPT).status for folder in folders(outcome)] == [2, 2]


@pytest.mark.slow
def test_plain_pytest_with_a_suite_and_a_call_of_check(
    library, spec, write, command, tmp_path, held_to_its_word, trials
):
    library(ONE_FAULT)
    spec(grids=GRIDS)
    write("conftest.py", 'pytest_plugins = ["kernelgate.plugin"]')
    tests = """
        import torch, kernelgate
        from ops import kernel
        test_specs = kernelgate.Suite("double.yaml")
        def twice(x): return kernel(x)
        def test_one(): kernelgate.check(twice, lambda x: x * 2, (torch.randn(1, 5),))
    """
    write("test_all.py", tests)
    outcome = command("pytest", "-x", "--save-failures=failures", "--case=*n=9")
    assert outcome.status == 1 and command("pytest", "--save-failures=failures", "-k", "test_one").status == 1
    of_the_spec, of_the_call = sorted(path for path in (tmp_path / "failures").iterdir() if path.is_dir())
    assert trials.quickly(of_the_spec / SCRIPT).shows_the_fault and "def twice(x)" in held_to_its_word(of_the_call)
    assert trials.quickly(of_the_spec / SCRIPT).status == 0


@pytest.mark.slow
def test_explore(library, spec, command, folders, held_to_its_word):
    library("def kernel(x): return x * 2 + FAULTY * (x.shape[1] > 40)")
    path = spec(domain={"axes": {"rows": {"range": [1, 9]}, "n": {"range": [1, 64]}}})
    [folder] = folders(command("kernelgate", "explore", path, "--time=2", "--save-failures=failures"))
    assert "rows=1,n=41" in (folder / REPORT).read_text() and held_to_its_word(folder)


@pytest.mark.slow
def test_a_kernel_of_a_package_with_plain_python(library, spec, run, folders, tmp_path, mend):
    library(ONE_FAULT, "lib.py")
    [folder] = folders(
        run(spec("lib:kernel"), "--save-failures=failures", PYTHONPATH=f"{tmp_path}:{':'.join(sys.path)}")
    )
    script = [sys.executable, "-B", folder / SCRIPT]
    assert subprocess.run(script, cwd="/", capture_output=True).returncode == 1
    mend()
    assert subprocess.run(script, cwd="/", capture_output=True).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrapper", "needs_kernelgate"),
    [
        ("import kernelgate\nfrom kernelgate import Bounded\nimport lib\ndef kernel(x): return lib.kernel(x)", False),
        ("from ..lib import kernel", False),
        ("from kernelgate import formats\nimport lib\ndef kernel(x): return formats and lib.kernel(x)", True),
    ],
)
def test_a_wrapper_file(library, write, spec, reproduce, held_to_its_word, wrapper, needs_kernelgate):
    library(ONE_FAULT, "lib.py")
    write(name := "inner/wrapper.py" if ".." in wrapper else "wrapper.py", wrapper)
    _, reproducer = reproduce(spec(f"{name}:kernel"))
    held_to_its_word(reproducer.folder, needs_kernelgate)
    assert ("uses kernelgate" in (reproducer.folder / REPORT).read_text()) == needs_kernelgate


@pytest.mark.slow
def test_a_bundled_adapter_is_copied_without_what_it_does_not_need(write, reproduce, trials):
    """torch's own float16 loss overflows with label smoothing."""
    axes = {"rows, vocab, dtype, label_smoothing": [[1, 16384, "float16", 0.1]]}
    path = write(
        "loss.yaml", json.dumps({"version": 1, "extends": "torch_cross_entropy", "grids": {"own": {"axes": axes}}})
    )
    _, reproducer = reproduce(path, only="loss/cpu/own/")
    text = (reproducer.folder / SCRIPT).read_text()
    assert trials.quickly(reproducer.folder / SCRIPT).shows_the_fault and "sys.path" not in text
    assert re.findall(r"def (\w+)", text) == ["cross_entropy", "load"]


PROBLEM = """
import torch
class Model(torch.nn.Module):
    def __init__(self, size, scale):
        super().__init__()
        self.layer, self.factor = torch.nn.Linear(size, 2), scale
    def forward(self, x): return self.layer(x) * self.factor
def get_inputs(): return [torch.rand(4, 6)]
def get_init_inputs(): return [6, 0.5]
"""


@pytest.mark.slow
def test_an_imported_problem(write, library, command, run, folders, held_to_its_word):
    write("problem.py", PROBLEM)
    library(PROBLEM.replace("Model", "ModelNew").replace(", scale\n", ", scale + FAULTY\n"), "candidate.py")
    assert not command(
        "kernelgate", "import", "problem.py", "--kernel=candidate.py", "--device=cpu", "--output=specs"
    ).status
    [folder] = folders(run("specs", "--save-failures=failures", "-x"))
    assert "ModelNew(6, 0.5)" in held_to_its_word(folder)


@pytest.mark.slow
def test_a_recorded_call(write, library, command, run, folders, held_to_its_word):
    library("def scale(x, factor): return x * factor + FAULTY\ndef oracle(x, factor): return x * factor", "lib.py")
    write("serve.py", "import torch, lib\nlib.scale(torch.randn(3, 5).T, factor=3)")
    words = ["--kernel=lib:scale", "--oracle=lib:oracle", "--output=specs", "--", sys.executable, "serve.py"]
    assert not command("kernelgate", "record", *words).status
    [folder] = folders(run("specs", "--save-failures=failures", "-x"))
    assert "factor=3" in held_to_its_word(folder)


def test_a_kernel_that_cannot_be_imported_gets_a_report(library, spec, reproduce):
    library("raise OSError('no such library')")
    _, reproducer = reproduce(spec())
    assert reproducer.lines[0] == "no script: the kernel cannot be imported or constructed"
    assert "no such library" in (reproducer.folder / REPORT).read_text()
