"""Many failures with one cause read as one, and each blocker comes with a command."""

import shlex

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate import faults
from kernelgate.numerics.mismatches import Mismatches
from kernelgate.release import gate, policy, reports, writing
from kernelgate.release.decisions import Decision, Remark
from kernelgate.spec import loading
from kernelgate.spec.cases import expand

TWO_FAULTS = """
    def kernel(x, rows, n):
        if n == 5:
            raise ValueError(f"{rows} rows of 5")
        return x + x + (n == 7)
"""


def test_the_terminal_shows_each_fault_once_and_junit_has_every_case(spec, run):
    path = spec(code=TWO_FAULTS, grids={"main": {"axes": {"rows": [30, 4, 200], "n": [5, 6, 7]}}})
    outcome = run(path)
    assert [case["result"] for case in outcome.cases].count("failure") == 6 and "6 failed, 3 passed" in outcome.output
    assert outcome.output.count("FAILED double") == 2
    summary = outcome.output.partition("2 distinct faults")[2]
    assert "fault: double/impl, 3 cases: run: ValueError: N rows of N\n" in summary
    assert "fault: double/impl, 3 cases: accuracy: wrong values in y\n" in summary
    assert "all have: n=7\n    smallest: double/impl/main/rows=4,n=7\n" in summary
    assert run(path, "-v", "--case=*n=7").output.count("FAILED double") == 3


def failure(identifier, message="", **properties):
    return faults.Failure({"case": identifier, "device": "cpu", "failed_checks": "accuracy"} | properties, message)


def test_a_value_that_the_passing_cases_share_too_is_not_pointed_out():
    failures = [failure(f"op/a/g/shape=[2,{n}],dtype=float16,k=1", cause="c") for n in (3, 4)]
    [fault] = faults.distinct(failures, ["op/a/g/shape=[2,3],dtype=float32,k=1", "op/b/g/k=2"])
    assert fault.shared == ["dtype=float16"]


def test_reports_that_name_no_cause_are_grouped_by_their_first_line():
    texts = ["accuracy failed: y: 3 of 9", "waived: known\naccuracy failed: y: 14 of 80", "run failed: it crashed"]
    found = faults.distinct([failure(f"op/a/g/n={n}", text) for n, text in enumerate(texts)], [])
    assert [len(fault.failures) for fault in found] == [2, 1]


@pytest.fixture
def decide(spec, report, write, tmp_path, monkeypatch):
    """Those cases pass for which `passes` is true, and the others get `result` or have none."""
    grids = {
        "main": {"axes": {"rows": [1, 2], "n": list(range(1, 201))}},
        "big": {"large": True, "axes": {"rows": [3], "n": [1]}},
    }
    cases = expand(loading.load(spec("values.py:returns", "cuda", grids=grids)))
    monkeypatch.chdir(tmp_path)

    def decide(passes, **result):
        paths = [report("passes.xml", list(filter(passes, cases)))]
        paths += [report("others.xml", [case for case in cases if not passes(case)], **result)] if result else []
        return gate.decide(reports.read(paths), policy.load(write("release.yaml", "{version: 1, specs: double.yaml}")))

    return decide


def test_400_failures_are_one_fault_in_the_verdict(decide):
    decision = decide(lambda case: case.large, result="failure", failed_checks="bounds", cause="bounds: stray write")
    for text in (writing.text(decision), writing.markdown(decision)):
        assert "double/impl, 400 cases: bounds: stray write" in text and len(text.splitlines()) < 25


@pytest.mark.parametrize(
    ("passes", "selection"),
    [
        (lambda case: not case.large, "--case 'double/impl/big/*' --large"),
        (lambda case: case.axes["n"] != 7, "--case double/impl/main/rows=1,n=7 --case double/impl/main/rows=2,n=7"),
        (lambda case: case.axes["rows"] != 1, "--case 'double/impl/main/*'"),
    ],
)
def test_a_blockers_command_selects_its_cases(decide, passes, selection):
    [blocker] = decide(passes).blockers
    assert (
        blocker.command == f"kernelgate run double.yaml {selection} --require=cuda --build-id=b1 --junitxml=rerun.xml"
    )


def test_a_blockers_command_clears_it(spec, run, command, write):
    path = spec("values.py:returns", grids={"main": {"axes": {"rows": [1], "n": [1, 2]}}})
    run(path, "--case=*n=1", "--build-id=it's mine")
    write("release.yaml", "{version: 1, specs: double.yaml}")
    blocked = command("kernelgate", "gate", "report.xml", "--policy=release.yaml")
    assert blocked.status == 1
    assert command(*shlex.split(blocked.output.partition("rerun: ")[2].splitlines()[0])).status == 0
    assert command("kernelgate", "gate", "report.xml", "rerun.xml", "--policy=release.yaml").status == 0


def test_a_command_cannot_leave_its_markdown_fence():
    text = writing.markdown(Decision([Remark("why", command="run '\n```\n# heading'")]))
    assert text.endswith("  ``````sh\n  run '\n  ```\n  # heading'\n  ``````\n")


@given(rows=st.integers(1, 90), columns=st.integers(1, 130), is_all_wrong=st.booleans())
def test_an_error_map_is_full_only_where_every_element_is_wrong(rows, columns, is_all_wrong):
    severity, wrong = torch.full([rows * columns], 2.0), Mismatches((rows, columns))
    severity[-1] = 2 * is_all_wrong
    wrong.add((slice(0, rows), slice(0, columns)), None, severity, severity)
    digits = (wrong.map() or ";0").partition(";")[2].replace("/", "")
    assert set(digits[:-1]) <= {"9"} and (digits[-1] == "9") == is_all_wrong
