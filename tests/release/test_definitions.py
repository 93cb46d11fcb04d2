"""For many cases, the gate has a second process work out what each case is today."""

import multiprocessing
import os
import signal
import time
from unittest import mock

import pytest

from kernelgate.cases import planning
from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.model.errors import SpecError
from kernelgate.release import definitions, gate, policy, reports
from kernelgate.spec import loading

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


@pytest.fixture
def slow_reading(monkeypatch):
    """The reports are read only once the second process has ended."""

    def read(paths):
        for process in multiprocessing.active_children():
            process.join()
        return reports.read(paths)

    monkeypatch.setattr(gate, "read", read)


@pytest.mark.usefixtures("slow_reading")
def test_the_second_process_tells_fresh_results_from_a_stale_one(rules, report, planned_here):
    loaded = rules()
    _, decision = gate.read_and_decide(with_one_stale_result(loaded.cases, report), loaded)
    assert list(decision.blocking) == [loaded.cases[77].id]
    assert not planned_here


@pytest.mark.usefixtures("slow_reading")
def test_the_gate_does_what_a_killed_process_left(rules, report, planned_here, monkeypatch):
    loaded, own_pid, counting = rules(), os.getpid(), definitions.fingerprint

    def dying(plan):
        if os.getpid() != own_pid and plan.id == loaded.cases[49].id:
            os.kill(os.getpid(), signal.SIGKILL)
        return counting(plan)

    monkeypatch.setattr(definitions, "fingerprint", dying)
    _, decision = gate.read_and_decide(with_one_stale_result(loaded.cases, report), loaded)
    assert list(decision.blocking) == [loaded.cases[77].id]
    assert planned_here == [case.id for case in loaded.cases[:50]]


def test_the_gate_neither_waits_for_a_stalled_process_nor_leaves_it_behind(rules, report, monkeypatch):
    monkeypatch.setattr(definitions.Definitions, "_work_back", lambda _: time.sleep(60))
    loaded, start = rules(), time.monotonic()
    _, decision = gate.read_and_decide(with_one_stale_result(loaded.cases, report), loaded)
    assert list(decision.blocking) == [loaded.cases[77].id]
    assert time.monotonic() - start < 30 and not multiprocessing.active_children()


def test_the_gate_works_alone_where_it_cannot_fork(rules, report, monkeypatch):
    monkeypatch.setattr(os, "fork", mock.Mock(side_effect=BlockingIOError))
    loaded = rules()
    _, decision = gate.read_and_decide(with_one_stale_result(loaded.cases, report), loaded)
    assert list(decision.blocking) == [loaded.cases[77].id]


def test_half_an_answer_is_not_taken(rules):
    cases = rules().cases
    known = definitions.Definitions(cases)
    known._answers[:20] = b"0123456789abcdef non"
    assert known.of(0) == (fingerprint(cases[0].plan()), "none")


@pytest.mark.usefixtures("slow_reading")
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
