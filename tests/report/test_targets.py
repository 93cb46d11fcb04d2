"""A slip in the name of an output costs neither a file nor a run."""

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.errors import UsageError
from kernelgate.report import targets
from kernelgate.spec import loading

MARKS_ITS_CALL = "def kernel(x):\n    open('called', 'w').close()\n    return x + x"


@pytest.mark.parametrize(
    "words",
    [
        ["kernelgate", "run"],
        ["kernelgate", "run", "-n2"],
        ["kernelgate", "bench"],
        ["kernelgate", "explore"],
        ["pytest"],
    ],
    ids=" ".join,
)
def test_no_case_runs_if_the_report_cannot_be_written(spec, write, command, tmp_path, words):
    path = spec(code=MARKS_ITS_CALL)
    write("conftest.py", 'pytest_plugins = ["kernelgate.plugin"]')
    write("test_specs.py", "import kernelgate\nsuite = kernelgate.Suite('double.yaml')")
    outcome = command(*words, *([path] if words[0] == "kernelgate" else []), "--junitxml=ops.py/report.xml")
    assert (outcome.status, "cannot write ops.py/report.xml" in outcome.output) == (4, True), outcome.output
    assert not (tmp_path / "called").exists()


def test_a_run_overwrites_no_spec(spec, command):
    first, second = spec("values.py:returns", name="a"), spec("values.py:returns", name="b")
    first.write_text(text := "# gives a <testsuite>\n" + first.read_text())
    outcome = command("kernelgate", "run", "--junitxml", first, second)
    assert (outcome.status, "not overwritten" in outcome.output, first.read_text()) == (4, True, text)


@pytest.mark.parametrize(
    ("name", "text", "is_taken"),
    [
        ("new/folder/report.xml", None, True),
        ("report.xml", "cut o", True),
        ("report.out", '<?xml version="1.0"?><testsuites>', True),
        ("report.out", "", True),
        ("/dev/null", None, True),
        ("/dev/stdout", None, True),
        ("/proc/report.xml", None, False),
        (".", None, False),
        ("new.yaml", None, False),
        ("__init__.py", "", False),
        ("policy", "version: 1", False),
        ("kernel.cpp", "// <testsuite", False),
    ],
)
def test_what_a_report_may_replace(write, tmp_path, name, text, is_taken):
    path = tmp_path / name if text is None else write(name, text)
    existed = path.exists()
    if is_taken:
        targets.check("--junitxml", path, targets.JUNIT)
    else:
        with pytest.raises(UsageError, match="--junitxml"):
            targets.check("--junitxml", path, targets.JUNIT)
    assert path.exists() == existed and (text is None or path.read_text() == text)


def test_a_link_leads_to_no_input(write, tmp_path):
    path = write("a.yaml", "version: 1")
    (tmp_path / "soft.xml").symlink_to(path), (tmp_path / "hard.xml").hardlink_to(path)
    (tmp_path / "loop.xml").symlink_to("loop.xml")
    for name, inputs in (("soft.xml", []), ("hard.xml", [path]), ("loop.xml", [])):
        with pytest.raises(UsageError):
            targets.check("--junitxml", tmp_path / name, targets.JUNIT, inputs)


def test_a_policy_with_a_heading_is_not_taken_for_an_old_verdict(write):
    path = write("release.yaml", "## kernelgate: the policy\nversion: 1")
    targets.outdate_verdicts(["--markdown", str(path)])
    assert "version" in path.read_text()


@pytest.mark.parametrize(
    "words",
    [
        ["gate", "--junitxml=double.yaml"],
        ["gate", "--junitxml=other.xml"],
        ["gate", "--junitxml=ops.py/merged.xml"],
        ["gate", "--markdown=ops.py"],
        ["gate", "--markdown=other.xml"],
        ["gate", "--markdown=both", "--junitxml=both"],
        ["report", "--output=double.yaml"],
        ["report", "--output=other.xml"],
    ],
    ids=" ".join,
)
def test_the_gate_and_the_page_overwrite_no_input(spec, write, report, command, tmp_path, words):
    cases = expand(loading.load(spec(code=MARKS_ITS_CALL, device="cuda")))
    report("report.xml", cases), report("other.xml", cases), write("release.yaml", "{version: 1, specs: double.yaml}")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = command("kernelgate", *words, "report.xml", "--policy=release.yaml")
    assert (outcome.status, "SHIP" in outcome.output) == (4, False), outcome.output
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
