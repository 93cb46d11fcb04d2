"""A failure that needs an earlier case."""

import shlex

import pytest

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
