"""kernelgate as a plugin in someone else's pytest suite."""

import subprocess

import pytest

PLUGIN = 'pytest_plugins = ["kernelgate.plugin"]\n'
THEIR_OPTIONS = """
def pytest_addoption(parser):
    parser.addoption("--dry-run", action="store_true")
    parser.addoption("--case", default="theirs")
"""


@pytest.fixture
def suite(write):
    write("conftest.py", PLUGIN)
    write("tests/test_specs.py", "import kernelgate\nsuite = kernelgate.Suite('../double.yaml')")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["alone", "xdist"])
def test_their_passes_beside_our_skips_are_a_pass(suite, spec, write, command, workers):
    spec("values.py:returns", "npu")
    assert command("pytest", *workers).status == 5
    write("tests/test_theirs.py", "def test_it(): pass")
    outcome = command("pytest", *workers)
    assert outcome.status == 0
    assert "No kernel's answer was judged" in outcome.output
    assert command("pytest", "--require=npu", *workers).status == 1


@pytest.mark.slow
@pytest.mark.parametrize("where", ["conftest.py", "tests/conftest.py"])
def test_their_options_stay_theirs(suite, spec, write, command, where):
    spec("values.py:returns")
    write(where, (PLUGIN if where == "conftest.py" else "") + THEIR_OPTIONS)
    write("tests/test_theirs.py", "def test_it(pytestconfig): assert pytestconfig.getoption('--dry-run')")
    outcome = command("pytest", "--dry-run", "--case-seed=3", "--junitxml=report.xml")
    assert outcome.status == 0, outcome.output
    assert [(case["result"], case.get("seed")) for case in outcome.cases] == [("passed", "3"), ("passed", None)]
    assert command("pytest", "tests/test_specs.py", "--kernelgate-dry-run").status == 5
    assert "--kernelgate-dry-run" in command("pytest", "--help").output


def test_their_code_can_read_our_options_by_their_short_names(suite, spec, write, command):
    spec("values.py:returns")
    test = "def test_it(pytestconfig): assert [pytestconfig.getoption(o) for o in ('--large', '--case-seed')] == [0, 3]"
    write("tests/test_theirs.py", test)
    assert command("pytest", "--case-seed=3", "-n1").status == 0


def test_options_that_a_deeper_conftest_adds_late_do_not_clash(suite, spec, write, command):
    spec("values.py:returns")
    write("tests/unit/conftest.py", THEIR_OPTIONS)
    write("tests/unit/test_theirs.py", "def test_it(pytestconfig): assert pytestconfig.getoption('--case') == 'theirs'")
    assert command("pytest").status == 0


@pytest.mark.slow
def test_a_failures_command_avoids_their_options(suite, spec, write, command, tmp_path, environment):
    spec("values.py:last_column_wrong", grids={"main": {"axes": {"rows": [2], "n": [3, 4]}}})
    write("tests/conftest.py", THEIR_OPTIONS)
    outcome = command("pytest", "--junitxml=report.xml")
    again = outcome.cases[0]["reproduce"]
    assert "--kernelgate-case" in again
    subprocess.run(f"{again} --junitxml=report.xml", shell=True, cwd=tmp_path, env=environment)
    assert [case["result"] for case in outcome.cases] == ["failure"]


def test_a_suite_can_still_read_a_passs_properties_at_its_end(spec, write, command):
    spec("values.py:returns")
    write("test_it.py", "import kernelgate\nsuite = kernelgate.Suite('double.yaml')")
    conftest = """
        pytest_plugins = ["kernelgate.plugin"]

        def pytest_terminal_summary(terminalreporter):
            [report] = terminalreporter.stats["passed"]
            print("it ran on", dict(report.user_properties)["device"], "as", report.user_properties[0][1])
    """
    write("conftest.py", conftest)
    assert "it ran on cpu as double/impl/main/rows=6,n=37" in command("pytest").output
