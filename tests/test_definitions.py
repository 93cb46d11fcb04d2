"""For many cases, the gate has a second process work out what each case is today."""

import multiprocessing
import os
import signal

import pytest

from kernelgate.errors import SpecError
from kernelgate.release import definitions, gate, policy
from kernelgate.spec import loading, planning
from kernelgate.spec.cases import expand
from kernelgate.spec.fingerprint import fingerprint

GRIDS = {"main": {"axes": {"rows": [1], "n": list(range(1, 201))}}}


@pytest.fixture(autouse=True)
def _every_policy_is_large(monkeypatch):
    monkeypatch.setattr(definitions, "MANY_CASES", 0)


@pytest.fixture
def rules(spec, write):
    def rules(**keys):
        spec("values.py:returns", "cuda", grids=GRIDS, **keys)
        return policy.load(write("release.yaml", "{version: 1, specs: double.yaml}"))

    return rules


@pytest.fixture
def planned_here(monkeypatch):
    """The ids of the cases that this process hashes."""
    seen = []
    monkeypatch.setattr(definitions, "fingerprint", lambda plan: seen.append(plan.id) or fingerprint(plan))
    return seen


def with_one_stale_result(cases, report):
    return [report("fresh.xml", cases[:77] + cases[78:]), report("stale.xml", cases[77:78], definition="0" * 16)]


def test_the_second_process_tells_fresh_results_from_a_stale_one(rules, report, planned_here):
    loaded = rules()
    _, decision = gate.read_and_decide(with_one_stale_result(loaded.cases, report), loaded)
    assert list(decision.blocking) == [loaded.cases[77].id]
    assert not planned_here and not multiprocessing.active_children()


def test_the_gate_does_the_work_of_a_process_that_was_killed(rules, report, planned_here, monkeypatch):
    monkeypatch.setattr(definitions, "_send", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    loaded = rules()
    _, decision = gate.read_and_decide(with_one_stale_result(loaded.cases, report), loaded)
    assert list(decision.blocking) == [loaded.cases[77].id]
    assert len(planned_here) == 200


def test_a_case_with_no_plan_is_still_reported_by_name(rules, report):
    paths = [report("all.xml", rules().cases)]
    broken = rules(params={"_share": "1 / (n - 101)"})  # loading plans only some of the cases
    with pytest.raises(SpecError, match=r"division by zero.*n=101"):
        gate.read_and_decide(paths, broken)


def test_forgetting_the_plans_of_tensors_changes_no_definition(spec, monkeypatch):
    path = spec("values.py:returns", grids=GRIDS)
    usual = [fingerprint(case.plan()) for case in expand(loading.load(path))]
    monkeypatch.setattr(planning, "_KNOWN_PLANS", 3)
    assert [fingerprint(case.plan()) for case in expand(loading.load(path))] == usual
