"""What the runner adds to running a case: earlier cases, known faults, a spare worker, and running ahead."""

import re
import shlex
import time

import pytest
import torch

import kernelgate
from kernelgate.model import narrator

STALE = """
    made = {}

    def oracle(x, factor):
        return x.double() * factor

    def kernel(x, factor):
        return x * made.setdefault(x.shape[1], factor)
"""


@pytest.fixture
def stale(spec):
    axes = {"_note": ["*"], "factor": [2.0, 4.0], "rows, n": [[6, 37], [5, 9]]}
    grids = {"g": {"axes": axes}, "h": {"axes": axes | {"_note": ["x"], "rows, n": [[1, 1]], "factor": [2.0]}}}
    return spec(code=STALE, oracle="ops.py:oracle", grids=grids)


@pytest.mark.slow
def test_the_failure_names_the_earlier_case_and_its_command_fails(stale, run, command):
    first, _, failed, *_ = run(stale).cases
    assert (failed["result"], failed["after"]) == ("failure", first["case"]) and first["case"] in failed["text"]
    words = shlex.split(failed["reproduce"])
    again = run(*words[words.index("run") + 1 :])
    assert [(case["case"], case["result"]) for case in again.cases] == [
        (first["case"], "passed"),
        (failed["case"], "failure"),
    ]


def test_shrink_finds_the_earlier_case_and_shrinks_both(stale, command):
    outcome = command("kernelgate", "shrink", stale, "--case", "*/g/*factor=4.0,rows=6,n=37")
    assert outcome.status == 0, outcome.output
    assert "factor=4.0,rows=1,n=1\n" in outcome.output
    assert "First, in the same process: double/impl/g/_note=*,factor=2.0,rows=1,n=1\n" in outcome.output


def test_a_star_in_a_value_does_not_widen_the_command(spec, run):
    path = spec("values.py:last_column_wrong", grids={"g": {"axes": {"rows, n": [[2, 3]], "_op": ["*", "+", "?"]}}})
    failed = run(path).cases[0]
    words = shlex.split(failed["reproduce"])
    assert [case["case"] for case in run(*words[words.index("run") + 1 :]).cases] == [failed["case"]]


def test_a_failure_that_does_not_come_back_says_so(spec, run):
    code = """
        def kernel(x):
            if len(x) == 2 and not os.path.exists("seen"):
                open("seen", "w").close()
                return x
            return x * 2
    """
    failed = run(spec(code=code, grids={"g": {"axes": {"rows": [1, 2], "n": [3]}}})).cases[1]
    assert failed["result"] == "failure" and "after" not in failed and "it did not fail again" in failed["text"]


# Notes each process that imports it, and each call, with the case's rows.
NOTING = """
    import ctypes
    def note(*words):
        with open("notes", "a") as file:
            print(os.getpid(), *words, file=file)
    note("import")

    def oracle(x):
        return x * 2

    def kernel(x):
        note("call", len(x))
        {body}
        return x * 2
"""


@pytest.fixture
def noting(spec):
    def noting(body, rows, **keys):
        return spec(code=NOTING.format(body=body), grids={"g": {"axes": {"rows": rows, "n": [16]}}}, **keys)

    return noting


@pytest.fixture
def processes(tmp_path):
    """For each process that imported the kernel, the rows of the cases that it ran."""

    def processes():
        found = {}
        for pid, _, *rows in map(str.split, (tmp_path / "notes").read_text().splitlines()):
            found.setdefault(pid, {}).update(dict.fromkeys(map(int, rows)))
        return [list(rows) for rows in found.values()]

    return processes


def test_a_fault_is_confirmed_alone_once(noting, run, processes):
    cases = run(noting("if len(x) > 1: return x", [*range(1, 10)])).cases
    assert [case["failed_checks"] for case in cases] == ["", *["accuracy"] * 8]
    assert processes() == [[1, 2], [*range(2, 10)], []]  # the last is the spare


def test_there_is_no_spare_until_a_worker_is_replaced(noting, run, processes):
    assert run(noting("pass", [1, 2, 3])).status == 0
    assert processes() == [[1, 2, 3]]


def test_each_later_memory_fault_costs_one_worker_and_still_fails_its_own_check(noting, run, processes):
    body = "ctypes.string_at(x.data_ptr() + x.nbytes if len(x) in (2, 3, 6) else 8, 4 * (len(x) not in (1, 4)))"
    cases = run(noting(body, [*range(1, 7)])).cases
    assert [case["failed_checks"] for case in cases] == ["", "bounds", "bounds", "", "run", "bounds"]
    assert "past the end of x" in cases[5]["text"]
    # The wild read of 5 is another fault, which is confirmed alone.
    assert processes() == [[1, 2], [2], [3], [4, 5], [5], [6], []]


def test_a_spare_that_cannot_import_the_kernel_fails_no_case(spec, run):
    code = """
        import fcntl
        fcntl.flock(lock := os.open("only one", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)

        def kernel(x):
            time.sleep(0.05)
            return os.abort() if len(x) % 2 else x * 2
    """
    cases = run(spec(code=code, grids={"g": {"axes": {"rows": [1, 2, 3, 4], "n": [3]}}})).cases
    assert [case["result"] for case in cases] == ["failure", "passed", "failure", "passed"]


def test_a_cases_grade_does_not_depend_on_earlier_cases(spec, run):
    output = {"shape": ["rows", "n"], "dtype": "float32", "tolerance": "auto"}
    code = "def kernel(x): return (x.half() * 2).float()"
    cases = run(spec(code=code, outputs={"y": output}, grids={"g": {"axes": {"rows": [8, 9, 4, 5], "n": [64]}}})).cases
    assert [case["failed_checks"] for case in cases] == ["accuracy"] * 4
    assert [case["grade"] for case in cases] == ["imprecise"] * 4
    assert all(case["text"].startswith("imprecise: ") and "{steps: float16}" in case["text"] for case in cases)


WAITS_FOR_THE_NEXT_CASE = """
    import pathlib, time, pytest
    pytest_plugins = ["kernelgate.plugin"]

    def pytest_runtest_teardown(item, nextitem):
        deadline = time.monotonic() + 20
        while "rows=1," in item.name and "call 2" not in pathlib.Path("notes").read_text():
            assert time.monotonic() < deadline, "the next case has not begun"
            time.sleep(0.01)
        time.sleep({pause} if "rows=1," in item.name else 0)
"""


@pytest.fixture
def under_pytest(write, command):
    def under_pytest(conftest, *words):
        write("conftest.py", conftest)
        write("test_it.py", "import kernelgate\nsuite = kernelgate.Suite('double.yaml')")
        return command("pytest", "--junitxml=report.xml", "-rA", *words)

    return under_pytest


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_the_next_case_runs_while_pytest_reports_and_keeps_its_own_output(noting, under_pytest, workers):
    noting("print('rows', len(x)); len(x) == 3 and os.abort()", [1, 2, 3, 4])
    outcome = under_pytest(WAITS_FOR_THE_NEXT_CASE.format(pause=0), workers)
    assert [case["result"] for case in outcome.cases] == ["passed", "passed", "failure", "passed"], outcome.output
    for section in re.split(r"^_+ double", outcome.output.partition("short test summary")[0], flags=re.M)[1:]:
        assert set(re.findall(r"rows (\d)", section)) == {re.search(r"rows=(\d)", section)[1]}


def test_a_call_that_overran_its_limit_while_pytest_was_busy_still_fails(noting, under_pytest):
    noting(
        "time.sleep(0.6 * (len(x) == 2 and not hasattr(os, 'slept'))); len(x) == 2 and setattr(os, 'slept', 1)", [1, 2]
    )
    first, second = under_pytest(WAITS_FOR_THE_NEXT_CASE.format(pause=1.5), "--case-timeout=0.4").cases
    assert first["result"] == "passed" and "time limit of 0.4 s passed during the first call" in second["text"]


def test_no_case_begins_after_the_failure_that_ends_a_run(noting, run, processes):
    assert len(run(noting("if len(x) == 2: return x", [1, 2, 3]), "-x").cases) == 2
    assert not any(3 in rows for rows in processes())


def test_a_case_that_pytest_skips_leaves_nothing_to_the_next(noting, under_pytest, processes):
    noting("if len(x) in (2, 4): return x", [1, 2, 3, 4, 5])
    conftest = """
        import pytest
        pytest_plugins = ["kernelgate.plugin"]

        def pytest_collection_modifyitems(items):
            items[3].add_marker(pytest.mark.skip)

        def pytest_runtest_setup(item):
            if "rows=2," in item.name:
                pytest.skip()
    """
    results = [case["result"] for case in under_pytest(conftest).cases]
    assert results == ["passed", "skipped", "passed", "skipped", "passed"]
    assert not any(4 in rows for rows in processes())


@pytest.mark.parametrize(
    "words",
    [
        ["run", "-n1"],
        pytest.param(["explore", "--time=0.1"], marks=pytest.mark.slow),
        pytest.param(["shrink", "--case=*"], marks=pytest.mark.slow),
    ],
)
def test_a_slow_case_says_what_it_is_doing(spec, command, words):
    code = "import functools\nonce = functools.cache(time.sleep)\ndef oracle(x): return once(6) or x * 2"
    output = command("kernelgate", *words, spec("values.py:returns", code=code, oracle="ops.py:oracle")).output
    assert re.search(r"^kernelgate, after \d+ s: double/impl/main/rows=6,n=37: running the oracle$", output, re.M), (
        output
    )


@pytest.mark.slow
def test_workers_that_start_slowly_say_so_once(spec, command):
    grids = {"main": {"axes": {"rows": [1, 2, 3, 4], "n": [8]}}}
    path = spec("ops.py:kernel", code="time.sleep(6)\ndef kernel(x): return x * 2", grids=grids)
    output = command("kernelgate", "run", "-n2", path).output
    assert "4 passed" in output and output.count("kernelgate, after 5 s") == 1, output


def test_a_slow_check_says_what_it_is_doing_and_a_quick_one_is_silent(capsys, monkeypatch):
    kernelgate.check(lambda x: x * 2, lambda x: x * 2, (torch.ones(3),))
    assert not capsys.readouterr().err
    monkeypatch.setattr(narrator, "_FIRST", 0.3)
    pauses = iter([1.5])
    kernelgate.check(lambda x: time.sleep(next(pauses, 0)) or x * 2, lambda x: x * 2, (torch.ones(3),))
    assert re.search(r"kernelgate, after \d s: check: the first call\n", capsys.readouterr().err)
