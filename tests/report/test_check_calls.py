"""Calls of `check` in someone's tests, in JUnit, the gate and the diff."""

import shlex
import xml.etree.ElementTree as ET
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.cases.expansion import expand
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import Verdict
from kernelgate.release import diff, gate, policy
from kernelgate.report import check_calls, junit, properties
from kernelgate.spec import loading

TESTS = """
    import concurrent.futures, pytest, torch
    from kernelgate import check

    X = torch.ones(2, 3)
    right, wrong = lambda x: x + x, lambda x: x + x + 1

    def judge(kernel, **keys):
        check(kernel, lambda x: 2 * x, (X,), tolerance="exact", **keys)

    def test_right(record_property):
        record_property("seed", "mine")
        judge(right), judge(right)
        record_property("output.shape", "2 by 3")

    class TestGroup:
        @pytest.mark.parametrize("name", ["a/b"])
        def test_second_call(self, name):
            judge(right), judge(wrong), judge(right)

    def test_expected():
        with pytest.raises(AssertionError):
            judge(wrong)

    def test_its_own_assertion():
        judge(right)
        assert not "so"

    def test_thread():
        concurrent.futures.ThreadPoolExecutor().submit(judge, wrong).result()

    def test_varied():
        judge(lambda x: 2 * x.abs(), vary=["values"])

    def test_nothing_judged():
        check(lambda x: x * torch.nan, lambda x: x * torch.nan, (X,), tolerance="exact")
"""
PASSES = Verdict(device="cpu", evidence="hardware", checks=("accuracy",), margin=0.5)
FAILS = replace(PASSES, findings=(Finding("accuracy", "wrong_values", "y", "1 of 2"),), margin=3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("-n1", "-pkernelgate.plugin", "--build-id=b1")], ids=["bare", "xdist"])
def test_each_call_is_a_record_whatever_its_test_does(write, command, options):
    write("tests/test_it.py", TESTS)
    outcome = command("pytest", "--junitxml=report.xml", *options)
    assert "5 failed, 2 passed" in outcome.output and "worst margin" not in outcome.output
    found = junit.read([outcome.report])
    assert {
        r.id.removeprefix("tests.test_it."): "tolerated" if r.is_tolerated else r.outcome for r in found.records
    } == {
        "test_right/check/call1": "passed",
        "test_right/check/call2": "passed",
        "TestGroup.test_second_call/check/call1/a/b": "passed",
        "TestGroup.test_second_call/check/call2/a/b": "failed",
        "test_expected/check/call1": "tolerated",
        "test_its_own_assertion/check/call1": "passed",
        "test_thread/check/call1": "failed",
        "test_varied/check/call1": "failed",
        "test_nothing_judged/check/call1": "error",
    }
    assert ([*found.other_failures], found.builds) == (
        ["tests.test_it.test_its_own_assertion"],
        ["b1" if options else ""],
    )
    worst = outcome.cases[1]
    assert (worst["grade"], worst["failed_checks"], worst["output.output.max_error"]) == ("wrong", "accuracy", "1")
    assert (worst["call1.margin"], worst["check.calls"], worst["device_type"]) == ("0", "2", "cpu")
    assert shlex.split(worst["reproduce"])[-1] == "tests/test_it.py::TestGroup::test_second_call[a/b]"

    outcome.report.write_bytes(junit.merged(found, None))
    assert len(junit.read([outcome.report]).records) == 9


def records_of(verdicts, is_tolerated=False):
    made = [properties.record_of(check_calls.identifier("t.py::test", n), "cpu", v) for n, v in enumerate(verdicts, 1)]
    return [replace(r, test="t.py::test", build_id="b1", is_tolerated=is_tolerated and r.has_failed) for r in made]


@given(st.lists(st.sampled_from([PASSES, FAILS]), min_size=1, max_size=12))
def test_calls_survive_their_properties_and_the_worst_has_the_plain_names(verdicts):
    pairs = check_calls.encode(records := records_of(verdicts))
    assert len(dict(pairs)) == len(pairs) and ("grade" in dict(pairs)) == (FAILS in verdicts)
    again = check_calls.decode([("case", "theirs"), *pairs, ("margin", "theirs")], "why")
    assert [(r.id, r.fault) for r in again] == [(r.id, r.fault) for r in records]


@pytest.mark.parametrize("lost", ["check.calls", "call2."])
def test_a_lost_call_is_noticed(lost):
    pairs = check_calls.encode(records_of([FAILS, PASSES]))
    with pytest.raises(ValueError, match=r"check\.calls"):
        check_calls.decode([pair for pair in pairs if not pair[0].startswith(lost)], None)


@pytest.fixture
def calls(tmp_path):
    """Writes the report of one test."""

    def calls(name, *verdicts, fails=False, warns=False):
        testcase = ET.SubElement(root := ET.Element("testsuite"), "testcase", classname="t", name="test")
        for key, value in check_calls.encode(records_of(verdicts, warns)):
            ET.SubElement(testcase, "property", name=key, value=value)
        testcase.extend([ET.Element("failure", message="why")] * fails)
        ET.ElementTree(root).write(tmp_path / name)
        return tmp_path / name

    return calls


@pytest.mark.parametrize(
    ("verdict", "test", "rules", "said"),
    [
        (PASSES, {}, "", "SHIP\nBuild b1: 3 of 3 cases passed"),
        (FAILS, {"fails": True}, "", "DO NOT SHIP\nBuild b1: 2 of 3 cases passed, 0 waived, 1 blocking"),
        (FAILS, {}, "", "SHIP\nBuild b1: 2 of 3 cases passed, 1 tolerated"),
        (FAILS, {"fails": True, "warns": True}, "", "SHIP\nBuild b1: 2 of 3 cases passed, 1 tolerated"),
        (FAILS, {"fails": True}, "cases: double/*", "SHIP\nBuild b1: 1 of 1 case passed"),
        (
            FAILS,
            {"fails": True},
            "waivers: [{cases: t.test/check/*, check: accuracy, reason: known, expires: 2999-01-01}]",
            "SHIP\nBuild b1: 2 of 3 cases passed, 1 waived",
        ),
    ],
    ids=["passes", "fails", "expected", "only warned", "outside the policy", "waived"],
)
def test_a_call_that_fails_its_test_blocks_the_release(spec, report, write, calls, verdict, test, rules, said):
    paths = [report("cases.xml", expand(loading.load(spec("values.py:returns", "cuda"))))]
    paths.append(calls("calls.xml", PASSES, verdict, **test))
    decision = gate.decide(junit.read(paths), policy.load(write("p.yaml", f"version: 1\nspecs: double.yaml\n{rules}")))
    assert decision.text().startswith(said)
    assert [fault.title for fault in decision.faults] == [
        "t.test/check, 1 case: accuracy: wrong values in y"
    ] * said.count("NOT")


def test_the_diff_sees_calls(calls):
    def changes(old, new):
        return [[remark.text for remark in some] for some in diff.compare(junit.read([old]), junit.read([new]))]

    passing, failing = calls("passing.xml", PASSES), calls("failing.xml", FAILS, fails=True)
    assert changes(passing, failing) == [["new failures: 1 case"], []]
    assert changes(failing, passing) == [[], ["fixed: 1 case"]]
    assert changes(calls("expected.xml", FAILS), failing) == [["new failures: 1 case"], []]
    assert changes(passing, calls("more.xml", PASSES, FAILS)) == [[], ["added: 1 case"]]
    assert changes(passing, calls("other.xml", replace(PASSES, digest="1", margin=0.9))) == [[], []]
