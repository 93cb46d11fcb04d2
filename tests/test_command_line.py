import shlex
import subprocess
from pathlib import Path

import pytest

TWO = {"main": {"axes": {"rows": [6], "n": [37, 38]}}}
ROOT = Path(__file__).parents[1]
XDIST = pytest.mark.parametrize("workers", [(), ("-n", "2")], ids=["alone", "xdist"])


@XDIST
def test_junit_holds_every_outcome_with_its_properties(spec, run, workers):
    spec("values.py:segfaults", grids=TWO, name="crashy")
    spec("values.py:returns", "npu", name="absent")
    spec("values.py:returns", code="def oracle(x): raise KeyError('\\x00<b>')", oracle="ops.py:oracle", name="broken")
    outcome = run(".", "--build-id", "v1 <&>", "--case-seed", "7", *workers)
    cases = {case["case"]: case for case in outcome.cases}
    assert outcome.status == 1
    assert {name: (case["result"], case["evidence"], case["failed_checks"]) for name, case in cases.items()} == {
        "absent/impl/main/rows=6,n=37": ("skipped", "none", ""),
        "broken/impl/main/rows=6,n=37": ("error", "none", ""),
        "crashy/impl/main/rows=6,n=37": ("failure", "hardware", "run"),
        "crashy/impl/main/rows=6,n=38": ("passed", "hardware", ""),
    }
    good = cases["crashy/impl/main/rows=6,n=38"]
    wanted = {"classname": "crashy", "seed": "7", "build_id": "v1 <&>", "device": "cpu", "margin": "0"}
    assert (wanted | {"output.y.match_rate": "1", "report_version": "1"}).items() <= good.items()
    assert all(good[key] for key in ("digest", "definition", "version.torch", "not_run.graph"))
    assert {"accuracy", "run"} <= set(good["checks"].split(","))
    [row] = [line.split() for line in outcome.output.splitlines() if line.startswith("crashy  ")]
    assert " ".join(row) == "crashy impl cpu hardware 1 1 0 0 0 0 0 stream, overlap, leak, graph"


@XDIST
def test_a_bad_spec_exits_2_with_no_traceback(spec, run, workers):
    spec("values.py:returns", name="good")
    spec("values.py:returns", grid={})
    outcome = run(".", *workers)
    assert outcome.status == 2
    assert "double.yaml:" in outcome.output
    assert "Traceback" not in outcome.output
    assert " passed" not in outcome.output


@pytest.mark.slow
@XDIST
def test_a_mistake_found_in_binding_exits_2_too(spec, run, workers):
    outcome = run(spec("values.py:returns", params={"idle": 1}), *workers)
    assert outcome.status == 2
    assert "nothing uses 'idle'" in outcome.output


@pytest.mark.parametrize(
    "words",
    [
        *(["run"], ["run", "nothing.yaml"], ["list"], ["list", "nothing"], ["list", "w4a4_matmul", "--what"], ["what"]),
        *(["run", "w4a4_matmul", option] for option in ("--shard=0/2", "--shard=x", "--what", "--kernel=gone.py:f")),
        *(["run", "w4a4_matmul", option] for option in ("--case-timeout=0", "--case-seed=x", "--require=cdua")),
        ["run", "w4a4_matmul", "--kernel-option=emulate=true"],
        ["run", "w4a4_matmul", "--case=*", "--case=typo", "-n2"],
    ],
    ids=" ".join,
)
def test_bad_usage_exits_4(command, words):
    outcome = command("kernelgate", *words)
    assert outcome.status == 4, outcome.output
    assert "Traceback" not in outcome.output


@pytest.mark.slow
def test_stopping_at_the_first_failure_exits_1_under_xdist_too(spec, run):
    assert run(spec("values.py:last_column_wrong", grids=TWO), "-x", "-n2").status == 1


def test_a_run_that_judges_nothing_exits_5(spec, run):
    skipped = spec("values.py:returns", "npu", name="skipped")
    refused = spec("values.py:refuses", implementation={"may_reject": {"match": "even"}})
    outcome = run(skipped, refused)
    assert (outcome.status, [case["result"] for case in outcome.cases]) == (5, ["skipped", "skipped"])
    assert run(skipped, "--case", "typo").status == 5


def test_a_dry_run_needs_no_device_and_is_no_evidence(spec, run):
    outcome = run(spec("values.py:aborts", "npu"), "--dry-run")
    assert (outcome.status, [(case["result"], case["evidence"]) for case in outcome.cases]) == (
        5,
        [("skipped", "none")],
    )


def test_require_fails_a_skip_and_an_emulation(spec, run):
    spec("values.py:returns", "npu", implementation={"emulate": "n == 38"}, grids=TWO)
    spec("values.py:returns", name="other")
    outcome = run(".", "--require", "npu")
    assert (outcome.status, [case["result"] for case in outcome.cases]) == (1, ["failure", "failure", "passed"])


@pytest.mark.slow
def test_a_failures_command_reproduces_it(spec, run, write, tmp_path, environment):
    write("my kernels/k.py", "def wrong(x, n): return x * (n - 36)")
    path = spec(
        "values.py:returns", grids={"it.s": {"axes": {"rows": [6], "n": [37, 38], "_": ["$a'b"]}, "large": True}}
    )
    outcome = run(path, "--kernel", "my kernels/k.py:wrong@cpu", "--large", "--case-seed", "3")
    assert [case["result"] for case in outcome.cases] == ["failure", "passed"]
    text = outcome.cases[0]["text"]
    again = text.rpartition("reproduce: ")[2]
    assert "double/candidate/it.s/rows=6,n=37,_=$a'b" in shlex.split(again)
    subprocess.run(f"{again} --junitxml=report.xml", shell=True, cwd=tmp_path, env=environment)
    assert [case["text"] for case in outcome.cases] == [text]


@pytest.mark.slow
def test_a_kernel_on_the_command_line_takes_an_implementations_keys(spec, run, command, write):
    write("k.py", "import torch\ndef noisy(x): return x + x + torch.rand_like(x) * 1e-5")
    path = spec("values.py:returns", outputs={"y": {"shape": ["rows", "n"], "dtype": "fp32", "tolerance": {"atol": 1}}})
    words = (path, "--kernel=k.py:noisy@npu", "--kernel-option=emulate=true")
    [case] = run(*words).cases
    assert (case["evidence"], case["failed_checks"]) == ("emulated", "repeat")
    assert "--kernel-option=emulate=true" in case["reproduce"]
    assert run(*words, "--kernel-option", "deterministic=false").status == 0
    assert run(*words, "--kernel-option", "skip_checks={repeat: it adds noise}").status == 0
    assert command("kernelgate", "shrink", *words, "--case=*", "--kernel-option=deterministic=false").status == 1


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("determinstic=false", "did you mean 'deterministic'"),
        ("deterministic=nope", "--kernel-option: expected true or false"),
        ("emulate", "KEY=VALUE"),
        ("device=cpu", "FUNCTION@DEVICE"),
        ("args=[x", "not valid YAML"),
    ],
)
def test_a_mistake_in_a_kernels_option(command, option, words):
    outcome = command("kernelgate", "list", "rope", "--kernel=a:b", "--kernel-option", option)
    assert (outcome.status, words in outcome.output) == (4, True), outcome.output


@pytest.mark.slow
def test_run_ignores_the_projects_pytest_settings_and_remembers_failures(spec, run, write):
    write("pytest.ini", "[pytest]\naddopts = --no-such-option")
    write("conftest.py", "raise SystemExit('loaded')")
    path = spec("values.py:aborts", grids=TWO)
    assert len(run(path).cases) == 2
    assert [case["result"] for case in run("--lf", path).cases] == ["failure"]


def test_a_vendors_test_module_needs_the_plugin_and_says_so(spec, command, write):
    spec("values.py:returns", name="specs/double")
    write("gate/test_specs.py", "import kernelgate\nsuite = kernelgate.Suite('../specs')\ndef test_other(): pass")
    assert "pytest_plugins" in command("pytest", "gate").output
    write("conftest.py", (ROOT / "conftest.py").read_text())
    outcome = command("pytest", "gate", "--junitxml=report.xml")
    assert (outcome.status, outcome.cases[0]["classname"]) == (0, "gate.test_specs.double")


def test_listing_and_collecting_agree_and_import_no_torch(spec, command, write):
    write("torch.py", "raise SystemExit('torch was imported')")
    path = spec("values.py:returns", grids=TWO | {"big": TWO["main"] | {"large": True}})
    listed = command("kernelgate", "list", path)
    assert (listed.status, listed.output) == (0, "double/impl/main/rows=6,n=37\ndouble/impl/main/rows=6,n=38\n")
    assert len(command("kernelgate", "list", path, "--large", "--case", "*n=37").output.split()) == 2
    collected = command("kernelgate", "run", path, "--collect-only", "-q")
    assert collected.status == 0
    assert [line.partition("::")[2] for line in collected.output.splitlines() if "::" in line] == listed.output.split()


def test_a_policy_among_the_specs_is_named_as_one(spec, write, run):
    write("release.yaml", f"version: 1\nspecs: [{spec('values.py:returns').name}]\n")
    outcome = run(".")
    assert outcome.status == 2 and "release.yaml:2: `specs` makes this a policy" in outcome.output


def test_two_specs_with_one_name_are_refused(spec, command):
    outcome = command("kernelgate", "list", *(spec("values.py:returns", name=f"{folder}/same") for folder in "ab"))
    assert (outcome.status, "same name" in outcome.output) == (2, True)


def test_with_no_gpu_and_no_compiler_the_message_says_what_to_install(run):
    outcome = run("w4a4_matmul", "--case", "*/decode/rows=8,n=3,*", PATH="", CXX="", CUDA_VISIBLE_DEVICES="")
    assert outcome.status == 5
    assert "install g++" in outcome.output


def test_a_cold_compile_does_not_count_against_the_limit(run, tmp_path):
    case = "*/decode/rows=8,n=3,k=64,dtype=float16,offset=3,*"
    outcome = run("w4a4_matmul", "--case", case, "--case-timeout=0.6", KERNELGATE_CACHE=str(tmp_path / "cache"))
    assert outcome.status == 0, outcome.output
    assert list((tmp_path / "cache").iterdir())
