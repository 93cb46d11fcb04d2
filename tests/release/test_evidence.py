"""The gate reads all the evidence, and only evidence that is current."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kernelgate.cases import planner
from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint, helpers_fingerprint
from kernelgate.model.errors import UsageError
from kernelgate.release import gate, policy
from kernelgate.report import junit
from kernelgate.spec import loading, lookup

CASE = "op/mine/grid/n=1"


def test_linked_folders_of_specs_are_read_once_and_a_broken_link_is_an_error(spec, tmp_path):
    own, linked = spec(name="specs/own"), spec(name="elsewhere/linked")
    (tmp_path / "specs/more").symlink_to("../elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to("../specs")
    assert lookup.find("specs", tmp_path) == [linked, own]
    (tmp_path / "specs/vendor").symlink_to("../unmounted")
    with pytest.raises(UsageError, match="vendor: it is a broken symbolic link"):
        lookup.find("specs", tmp_path)


def test_linked_folders_of_reports_and_capital_suffixes_are_read(report, tmp_path):
    for name in ("reports/good.xml", "reports/BAD.XML", "elsewhere/linked.xml"):
        report(name, [CASE], build_id=name)
    (tmp_path / "reports/more").symlink_to("../elsewhere")
    found = junit.read([tmp_path / "reports"])
    assert (len(found.builds), found.problems) == (3, [])
    (tmp_path / "reports/cuda12.4").symlink_to("../unmounted")
    assert "broken symbolic link" in junit.read([tmp_path / "reports"]).problems[0]


@pytest.fixture
def green(spec, run, write, command):
    """Leaves a report that ships, and gives the gate's command."""
    code = "def kernel(x):\n    if os.path.exists('hang'): open('hung', 'w').close(), time.sleep(100)\n    return x + x"
    assert run(spec(code=code)).status == 0
    write("release.yaml", "version: 1\nspecs: double.yaml")

    def decide(*words):
        return command("kernelgate", "gate", "report.xml", "--policy=release.yaml", *words)

    assert decide().status == 0
    return decide


@pytest.mark.slow
def test_a_run_that_stops_on_a_usage_error_leaves_no_green_report(green, command, write, tmp_path):
    write("conftest.py", 'pytest_plugins = ["kernelgate.plugin"]')
    earlier = (tmp_path / "report.xml").read_text()
    for words in (
        *(["kernelgate", "run", "double.yaml", slip] for slip in ("--shard=9/2", "--typo", "-n=x", "--build-id=")),
        ["kernelgate", "run", "dubble.yaml"],
        ["pytest", "--case-seed=x"],
    ):
        write("report.xml", earlier)
        assert command(*words, "--junitxml", "report.xml").status == 4
        outcome = green()
        assert (outcome.status, "did not finish" in outcome.output) == (1, True), words
    write("report.xml", earlier)
    assert (command("kernelgate", "run", "--help", "--junitxml=report.xml").status, green().status) == (0, 0)


def test_a_run_that_is_killed_leaves_no_green_report(green, tmp_path, environment):
    (tmp_path / "hang").touch()
    words = [sys.executable, "-m", "kernelgate", "run", "double.yaml", "--junit-xml=report.xml"]
    process = subprocess.Popen(words, cwd=tmp_path, env=environment)
    while not (tmp_path / "hung").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert "did not finish" in green().output


def test_a_file_that_is_named_as_the_report_by_mistake_is_kept(spec, command):
    text = (path := spec("values.py:returns")).read_text()
    assert command("kernelgate", "run", "--junitxml", path).status == 4
    assert path.read_text() == text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("slip", "words"), [("--build-id=", "is empty"), ("--build-id= ", "is empty"), ("--typo", "--typo")]
)
def test_an_empty_build_id_is_refused_and_the_gates_own_outputs_do_not_stay_green(green, tmp_path, slip, words):
    outputs = ("--junitxml=merged.xml", "--markdown=summary.md")
    assert green(*outputs).status == 0
    outcome = green(*outputs, slip)
    assert (outcome.status, words in outcome.output) == (4, True)
    assert "SHIP" not in (tmp_path / "summary.md").read_text()
    assert junit.read([tmp_path / "merged.xml"]).problems


@pytest.mark.parametrize(
    ("oracle", "statement", "helper"),
    [
        ("ref.py:f", "import helper", "helper.py"),
        ("ref.py:f", "def g():\n    from helper import x", "helper.py"),
        ("ref.py:f", "from tools import maths", "tools/maths.py"),
        ("ref.py:f", "import tools.maths", "tools/__init__.py"),
        ("ref.py:f", "import middle", "helper.py"),
        ("ref.py:f", "from . import middle", "helper.py"),
        ("oracles/ref.py:f", "import oracles.helper", "oracles/helper.py"),
        ("oracles/ref.py:f", "import helper", "helper.py"),
        ("ref:f", "", "ref.py"),
    ],
)
def test_a_change_to_a_helper_outdates_a_report_but_no_definition(spec, write, report, oracle, statement, helper):
    def version(folder, text):
        write(f"{folder}/middle.py", "import helper")
        write(f"{folder}/{oracle.partition(':')[0].removesuffix('.py')}.py", statement)
        write(f"{folder}/{helper}", text)
        [case] = expand(loading.load(spec("values.py:returns", name=f"{folder}/double", oracle=oracle)))
        return case, policy.load(write(f"{folder}/release.yaml", "version: 1\nspecs: double.yaml"))

    (case, before), (later, after), (_, moved) = version("a", "x = 1"), version("b", "x = 2"), version("c", "x = 1")
    assert fingerprint(case.plan()) == fingerprint(later.plan())
    found = junit.read([report("r.xml", [case])])
    assert not gate.decide(found, before).blockers and not gate.decide(found, moved).blockers
    assert "a file that the oracle imports" in gate.decide(found, after).text()
    assert not gate.decide(junit.read([report("old.xml", [case], helpers="")]), after).blockers


def test_a_helper_at_the_top_of_the_project_counts_but_its_version_file_does_not(spec, write):
    def helpers(folder, maths, version):
        write(f"{folder}/pyproject.toml", ""), write(f"{folder}/specs/ref.py", "from lib.maths import scale")
        write(f"{folder}/lib/__init__.py", "from ._version import number")
        write(f"{folder}/lib/maths.py", maths), write(f"{folder}/lib/_version.py", version)
        [case] = expand(loading.load(spec("values.py:returns", name=f"{folder}/specs/double", oracle="ref.py:f")))
        return helpers_fingerprint(case.plan())

    assert helpers("a", "x = 1", "v = 1") == helpers("b", "x = 1", "v = 2") != helpers("c", "x = 2", "v = 1")


def test_a_real_run_records_its_helpers(spec, write, run, command):
    write("helper.py", "FACTOR = 2")
    code = "import helper\ndef oracle(x): return x * helper.FACTOR"
    assert run(spec("values.py:returns", code=code, oracle="ops.py:oracle")).status == 0
    write("release.yaml", "version: 1\nspecs: double.yaml")
    assert command("kernelgate", "gate", "report.xml", "--policy=release.yaml").status == 0
    write("helper.py", "FACTOR = 3")
    assert command("kernelgate", "gate", "report.xml", "--policy=release.yaml").status == 1


def test_an_inherited_triton_interpreter_is_no_evidence_for_a_device(spec, run, device):
    pytest.importorskip("triton")
    file = Path(__file__).parents[1] / "kernels" / "in_triton.py"
    both = {name: {"call": f"{file}:{name}", "device": device} for name in ("kernel", "without_triton")}
    outcome = run(spec(implementations=both), TRITON_INTERPRET="1")
    assert [(case["result"], case["evidence"]) for case in outcome.cases] == [
        ("passed", "emulated"),
        ("passed", "hardware"),
    ], outcome.output


def test_forgetting_the_plans_of_tensors_changes_no_definition(spec, monkeypatch):
    path = spec("values.py:returns", grids={"main": {"axes": {"rows": [1], "n": list(range(1, 201))}}})
    usual = [fingerprint(case.plan()) for case in expand(loading.load(path))]
    monkeypatch.setattr(planner, "_KNOWN_PLANS", 3)
    assert [fingerprint(case.plan()) for case in expand(loading.load(path))] == usual
