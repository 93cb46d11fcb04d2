"""Many failures with one cause read as one, and each blocker comes with a command."""

import shlex
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.cases.expansion import expand
from kernelgate.engine.usercode.blame import describe
from kernelgate.model.errors import first_line
from kernelgate.model.findings import Finding, Kind, Origin
from kernelgate.model.verdict import Verdict
from kernelgate.release import gate, policy
from kernelgate.release.decision import Decision, Remark
from kernelgate.report import groups, junit
from kernelgate.report.failures import failure, headline
from kernelgate.spec import loading
from kernelgate.spec.variations import LAYOUTS
from kernelgate.tolerance.mismatches import Mismatches

TWO_FAULTS = """
    def kernel(x, rows, n):
        if n == 5:
            raise ValueError(f"{rows} rows of 5")
        return x + x + (n == 7)
"""


@pytest.mark.slow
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


def test_a_value_that_the_passing_cases_share_too_is_not_pointed_out(report):
    path = report("r.xml", [f"op/a/g/shape=[2,{n}],dtype=float16,k=1" for n in (3, 4)], failed=["accuracy"])
    [group] = groups.by_fault(junit.read([path]).records, ["op/a/g/shape=[2,3],dtype=float32,k=1", "op/b/g/k=2"])
    assert group.shared == ["dtype=float16"]


def test_a_value_that_most_passing_cases_have_is_not_pointed_out(report):
    path = report("r.xml", [f"op/a/g/n={n},rank=512,k=1" for n in (3, 4)], failed=["accuracy"])
    passing = [f"op/a/g/n={n},rank={512 if n else 64},k={n % 2}" for n in range(10)]
    assert groups.by_fault(junit.read([path]).records, passing)[0].shared == ["k=1"]


@pytest.mark.parametrize(
    ("layouts", "shared"),
    [
        (["q.layout=strided", "k.layout=far"], ["a layout that is not dense, in k, q"]),
        (["q.layout=far", "q.layout=far"], ["q.layout=far"]),
        (["q.layout=strided", "k.layout=dense"], []),
    ],
)
def test_failures_that_all_have_some_layout_say_so(report, layouts, shared):
    path = report("r.xml", [f"op/a/g/n={n},{layout}" for n, layout in enumerate(layouts)], failed=["accuracy"])
    assert groups.by_fault(junit.read([path]).records, ["op/a/g/n=9"])[0].shared == shared


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_failure_explains_its_layout(layout):
    text = failure(Verdict((Finding("accuracy", Kind.WRONG_VALUES, "y", "wrong"),)), axes={"n": 1, "x.layout": layout})
    assert (f"  x is `{layout}`: it" in text) == ("layouts" in text) == (layout != "dense")


def test_torchs_advice_on_cuda_errors_is_left_out():
    advice = "CUDA kernel errors might be reported later\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"
    error = RuntimeError(f"CUDA error: misaligned address\n{advice}in my_kernel")
    assert describe(error) == "RuntimeError: CUDA error: misaligned address\nin my_kernel"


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
        return gate.decide(junit.read(paths), policy.load(write("release.yaml", "{version: 1, specs: double.yaml}")))

    return decide


def test_400_failures_are_one_fault_in_the_verdict(decide):
    decision = decide(lambda case: case.large, failed=["bounds"])
    for text in (decision.text(), decision.markdown()):
        assert "double/impl, 400 cases: bounds: wrong values in y" in text and len(text.splitlines()) < 25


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
    assert blocker.command.startswith(
        f"kernelgate run double.yaml {selection} --require=cuda --build-id=b1 --junitxml="
    )


def reruns(outcome):
    return [shlex.split(line.partition("rerun: ")[2]) for line in outcome.output.splitlines() if "rerun: " in line]


@pytest.mark.slow
def test_the_blockers_commands_clear_them(spec, run, command, write, tmp_path):
    grids = {"main": {"axes": {"rows": [1], "n": [1, 2]}}, "big": {"large": True, "axes": {"rows": [2], "n": [1]}}}
    run(spec("values.py:returns", grids=grids), "--case=*n=1", "--build-id=it's mine")
    write("release.yaml", "{version: 1, specs: double.yaml}")
    blocked = command("kernelgate", "gate", "report.xml", "--policy=release.yaml")
    assert blocked.status == 1 and [command(*words).status for words in reruns(blocked)] == [0, 0]
    assert command("kernelgate", "gate", *tmp_path.glob("*.xml"), "--policy=release.yaml").status == 0


@pytest.mark.slow
def test_a_blockers_command_repeats_a_failure_that_needs_an_earlier_case(spec, run, command, write):
    code = """
        first = []

        def kernel(x, n):
            first.append(n)
            return x + x + (first[0] != n)
    """
    run(spec(code=code, grids={"main": {"axes": {"rows": [1], "n": [4, 8]}}}))
    write("release.yaml", "{version: 1, specs: double.yaml}")
    [words] = reruns(command("kernelgate", "gate", "report.xml", "--policy=release.yaml"))
    assert "1 failed, 1 passed" in command(*words).output


def test_a_blockers_command_has_each_seed_that_failed(spec, report, write):
    cases = expand(loading.load(spec("values.py:returns", "cuda", grids={"g": {"axes": {"rows": [1], "n": [1, 2]}}})))
    paths = [report(f"{n}.xml", [cases[n]], failed=["bounds"], seed=7 * n) for n in (0, 1)]
    [blocker] = gate.decide(
        junit.read(paths), policy.load(write("p.yaml", "{version: 1, specs: double.yaml}"))
    ).blockers
    first, second = blocker.command.split("; ")
    assert "n=1 " in first and "--case-seed" not in first
    assert "n=2 " in second and "--case-seed=7" in second


def test_a_blockers_command_stays_within_the_policy(spec, write):
    spec("values.py:returns", grids={"main": {"axes": {"rows": [1], "n": [1, 2]}}})
    rules = policy.load(write("release.yaml", "{version: 1, specs: double.yaml, cases: '*n=2'}"))
    [blocker] = gate.decide(junit.Reports(), rules).blockers
    assert "--case double/impl/main/rows=1,n=2 --junitxml" in blocker.command


def test_a_fault_is_known_by_the_check_that_no_waiver_covers(spec, run, command, write):
    run(spec(code="def kernel(x):\n    return x.add_(1) * 2"))
    waiver = "{cases: '*', check: accuracy, reason: known, expires: 2999-01-01}"
    write("release.yaml", f"{{version: 1, specs: double.yaml, waivers: [{waiver}]}}")
    output = command("kernelgate", "gate", "report.xml", "--policy=release.yaml").output
    assert (
        "fault: double/impl, 1 case: inputs: changed input in x\n" in output
        and "it says: wrong: inputs failed on cpu: x: " in output
    )


def test_an_exception_that_names_the_dtype_is_one_cause():
    causes = {
        Origin.of(TypeError(f"no {dtype} for 7 rows")) for dtype in (torch.float16, torch.bfloat16, "float8_e5m2")
    }
    assert causes == {("TypeError", "no DTYPE for N rows")}


def test_a_device_fault_is_one_cause_whichever_library_meets_it():
    def causes(words):
        errors = (
            torch.AcceleratorError(f"CUDA error: {words}\nSearch for"),
            RuntimeError(f"Triton Error [CUDA]: {words}"),
        )
        return set(map(Origin.of, errors))

    assert causes("misaligned address") == {("AcceleratorError", "CUDA error: misaligned address")}
    assert len(causes("an illegal memory access was encountered") | causes("misaligned address")) == 2


def test_a_command_cannot_leave_its_markdown_fence():
    text = Decision([Remark("why", command="run '\n```\n# heading'")]).markdown()
    assert text.endswith("  ``````sh\n  run '\n  ```\n  # heading'\n  ``````\n")


@given(rows=st.integers(1, 90), columns=st.integers(1, 130), is_all_wrong=st.booleans())
def test_an_error_map_is_full_only_where_every_element_is_wrong(rows, columns, is_all_wrong):
    severity, wrong = torch.full([rows * columns], 2.0), Mismatches((rows, columns))
    severity[-1] = 2 * is_all_wrong
    wrong.add((slice(0, rows), slice(0, columns)), None, severity, severity)
    digits = (wrong.map() or ";0").partition(";")[2].replace("/", "")
    assert set(digits[:-1]) <= {"9"} and (digits[-1] == "9") == is_all_wrong


def test_a_fault_is_its_implementation_check_way_tensor_and_need_of_earlier_cases():
    def fault(case="op/a/g/n=1", after=(), **changes):
        finding = replace(Finding("accuracy", Kind.WRONG_VALUES, "y", "3 of 9"), **changes)
        return Verdict((finding,), after=after).fault(case)

    assert fault() == fault("op/a/other/n=2", message="14 of 80")
    others = [fault("op/b/g/n=1"), fault(check="grad"), fault(kind=Kind.STALE), fault(tensor="z"), fault(after=("x",))]
    assert len({fault(), *others}) == 6
    assert others[-1].symptom == fault().symptom and others[-1].cause.endswith("in y, after an earlier case")


def test_a_long_headline_ends_with_a_whole_word():
    assert headline(Verdict(error="element " * 24 + "overflowing\nmore")).endswith("element element ...")
    assert headline(Verdict(error=first_line("element " * 24 + "overflowing"))).endswith("element element ...")
    assert headline(Verdict(error="x" * 300)).endswith(f"{'x' * 200} ...")
    assert headline(Verdict(error="it is short\nmore")).endswith(": it is short")
