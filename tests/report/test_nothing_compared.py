"""A spec whose cases compare nothing of some output is no proof, in `run` or at the gate."""

import re

import pytest

X = {"shape": ["rows", "n"], "dtype": "float32"}
Y = X | {"tolerance": "exact"}
OWN = {"oracle": "ops.py:oracle"}
SIZES = {"main": {"axes": {"rows": [0, 2], "n": [5]}}}
BOUNDED = "def oracle(x): return kernelgate.Bounded(x * 2, {})\ndef kernel(x): return x * 9"
TWO = "def oracle(x): return x * 2, x * 4\ndef kernel(x): return x * 2, x * 4"
HOLES = {
    "`ignore` covers all of it": {"call": "values.py:last_column_wrong", "outputs": {"y": Y | {"ignore": "[:, -0:]"}}},
    "only NaN or Inf": {"code": "def oracle(x): return x * torch.nan\nkernel = oracle", **OWN},
    "gives only NaN or Inf": {"code": "def oracle(x): return x.abs() + torch.inf\nkernel = oracle", **OWN},
    "allows any value": {"code": BOUNDED.format("torch.inf"), "outputs": {"y": X | {"tolerance": "bound"}}, **OWN},
    "bound allows any value": {"code": BOUNDED.format("1e300"), "outputs": {"y": X | {"tolerance": "bound"}}, **OWN},
    "`when: n == 6` (double.yaml:": {"code": TWO, "outputs": {"y": Y, "z": Y | {"when": "n == 6"}}, **OWN},
    "it is empty; in 1 case, the kernel refused": {
        "code": "def kernel(x):\n    assert not x.numel(), 'unsupported'\n    return x",
        "implementation": {"may_reject": {"match": "unsupported"}},
    },
}


@pytest.fixture
def gate(command, write):
    def gate(extra=""):
        write("release.yaml", f"version: 1\nspecs: double.yaml\nlarge: false\n{extra}")
        return command("kernelgate", "gate", "report.xml", "--policy=release.yaml")

    return gate


@pytest.mark.parametrize("cause", HOLES)
def test_run_fails_and_the_gate_blocks_and_both_name_the_cause(spec, run, gate, cause):
    outcome = run(spec(grids=SIZES, **HOLES[cause]))
    assert {case["result"] for case in outcome.cases if case["evidence"] != "rejected"} == {"passed"}
    for ended in (outcome, gate()):
        assert ended.status == 1, ended.output
        assert re.search(rf"double/impl: no element of [yz] was judged: .*{re.escape(cause)}", ended.output)


def test_under_xdist_and_beside_a_large_grid_and_a_sound_implementation(spec, run):
    implementations = {name: {"call": "ops.py:kernel", "device": "cpu"} for name in ("sound", "idle")}
    implementations["idle"]["where"] = "rows != 2"
    grids = SIZES | {"big": {"large": True, "axes": {"rows, n": [[9, 9]]}}}
    outcome = run(spec(code="def kernel(x): return x + x", implementations=implementations, grids=grids), "-n2")
    assert outcome.status == 1
    assert re.findall(r"(\S+): no element", outcome.output) == ["double/idle"]


def test_one_empty_case_passes_alone_but_cannot_ship_alone(spec, run, gate):
    path = spec("values.py:returns", grids=SIZES)
    outcome = run(path, "--case", "*rows=0*")
    assert (outcome.status, outcome.cases[0]["output.y.judged"]) == (0, "0")
    assert "it is empty" in gate("cases: '*rows=0*'").output
    assert (run(path).status, gate().status) == (0, 0)


def test_a_list_is_judged_by_its_items_even_beside_a_refusal(spec, run, gate):
    code = """
        def pair(_x): return [_x.clone(), _x + 1]
        def oracle(items): return [item * 2 for item in items]
        def kernel(items):
            assert items[0].numel(), "unsupported"
            for item in items: item *= 2
    """
    keys = {"inputs": {"_x": X, "items": {"from": "ops.py:pair"}}, "outputs": {"items": {"dtype": "float32"}}}
    outcome = run(spec(code=code, grids=SIZES, implementation={"may_reject": {"match": "unsupported"}}, **keys, **OWN))
    assert "1 passed, 1 refused" in outcome.output and (outcome.status, gate().status) == (0, 0), outcome.output
    empty = {"main": {"axes": {"rows": [0], "n": [5]}}}
    outcome = run(spec(code=code.replace("items[0].numel()", "True"), grids=empty, **keys, **OWN))
    assert outcome.status == 1 and "no element of items[0] was judged" in outcome.output


def test_an_output_that_only_other_cases_have_is_no_hole(spec, run, gate):
    grids = SIZES | {"big": {"large": True, "axes": {"rows, n": [[9, 9]]}}}
    assert run(spec(code=TWO, grids=grids, outputs={"y": Y, "z": Y | {"when": "n == 9"}}, **OWN)).status == 0
    outcome = gate()
    assert (outcome.status, "z is not gated" in outcome.output) == (0, True)


@pytest.mark.parametrize(("features", "status"), [({"z": "n == 9"}, 0), ({}, 1)])
def test_a_where_may_rule_out_only_the_output_of_a_feature(spec, run, gate, features, status):
    grids, outputs = {"main": {"axes": {"rows": [2], "n": [5, 9]}}}, {"y": Y, "z": Y | {"when": "n == 9"}}
    path = spec(code=TWO, grids=grids, outputs=outputs, features=features, implementation={"where": "n == 5"}, **OWN)
    assert (run(path).status, gate().status) == (status, status)


def test_a_waiver_cannot_stand_for_every_case_that_has_an_output(spec, run, gate):
    code = "def oracle(x): return x * 2, x * 4\ndef kernel(x, n): return x * 2, 1 / (9 - n)"
    grids = {"main": {"axes": {"rows": [2], "n": [5, 9]}}}
    run(spec(code=code, grids=grids, outputs={"y": Y, "z": Y | {"when": "n == 9"}}, **OWN))
    outcome = gate("waivers: [{cases: '*n=9', reason: known, expires: 9999-12-31}]")
    assert (outcome.status, "no element of z was judged" in outcome.output) == (1, True)


def test_only_finite_unignored_elements_are_counted(judge):
    code = """
        def oracle(x): return kernelgate.Bounded(kernel(x), torch.tensor([torch.inf] * 2 + [0.0] * 35))
        def kernel(x): return (x * 2).index_fill(0, torch.tensor(0), torch.nan)
    """

    def judged(tolerance):
        return judge(code=code, outputs={"y": X | {"tolerance": tolerance, "ignore": "[-1]"}}, **OWN).judged["y"]

    assert judged("bound").elements == 4 * 35
    assert judged({"bound": True, "ulp": 1}).elements == 4 * 37


def test_the_verdict_counts_refusals_apart_and_a_refusal_has_no_margin(spec, run, gate):
    code = "def kernel(x):\n    assert x.numel(), 'unsupported'\n    return x + x"
    refused, answered = run(spec(code=code, grids=SIZES, implementation={"may_reject": {"match": "unsup"}})).cases
    assert ("margin" in refused, answered["margin"]) == (False, "0")
    assert "1 of 2 cases passed, 1 refused, 0 waived" in gate().output
