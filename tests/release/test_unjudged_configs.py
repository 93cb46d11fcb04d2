"""The gate blocks while some config of a tuner has never been judged."""

import shlex

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.configs import Status
from kernelgate.release import gate, policy
from kernelgate.report import junit
from kernelgate.spec import loading
from kernelgate.spec.vocabulary import CHECKS

POLICY = "version: 1\nspecs: [double.yaml]\nevidence: emulated\n"


@pytest.fixture
def blockers(spec, report, write):
    """Of two cases with these configs."""

    def blockers(first, second, more="", **fields):
        cases = expand(loading.load(spec("values.py:returns", grids={"main": {"axes": {"rows": [1], "n": [1, 2]}}})))
        paths = [
            report(f"{place}.xml", [cases[place]], configs=configs, **fields)
            for place, configs in enumerate([first, second])
        ]
        return gate.decide(junit.read(paths), policy.load(write("release.yaml", POLICY + more))).blockers

    return blockers


@pytest.mark.parametrize("status", [Status.PASSED, Status.NOT_APPLICABLE])
def test_a_config_that_one_case_leaves_to_another_ships(blockers, status):
    assert not blockers({"k:B=1": Status.PASSED, "k:B=2": Status.DEFERRED, "k:B=3": Status.PRUNED}, {"k:B=2": status})


def test_a_config_that_every_case_leaves_to_the_others_blocks(blockers):
    [blocker] = blockers({"k:B=1": Status.PASSED, "k:B=2": Status.DEFERRED}, {"k:B=2": Status.PRUNED})
    assert "no gated case judged 1 config: k:B=2" in blocker.text and "--config=all" in blocker.command


def test_a_policy_can_insist_that_some_case_launches_a_tuner(blockers):
    required, others = "require_checks: [configs]\n", tuple(check for check in CHECKS if check != "configs")
    assert not blockers({}, {}, checks=others) and not blockers({"k:B=1": Status.PASSED}, {}, required)
    [blocker] = blockers({}, {}, required, checks=others)
    assert "none launched a tuner" in blocker.text


def test_a_pinned_run_does_not_ship(spec, run, write, command):
    pytest.importorskip("triton")
    path = spec("tuned.py:right", implementation={"emulate": True})
    write("release.yaml", POLICY)
    assert run(path).cases[0]["configs"] == "3/3"
    assert command("kernelgate", "gate", "report.xml", "--policy=release.yaml").status == 0
    assert run(path, "--config", "BLOCK=64").cases[0]["configs"] == "1/3"
    blocked = command("kernelgate", "gate", "report.xml", "--policy=release.yaml")
    assert blocked.status == 1 and "did not run the check configs" in blocked.output


@pytest.mark.slow
def test_a_failures_command_pins_its_config_and_explore_finds_it_too(spec, run, command):
    pytest.importorskip("triton")
    domain = {"axes": {"rows": [1], "n": {"range": [36, 37]}}, "layouts": ["dense"], "values": ["normal"]}
    path = spec("tuned.py:drops_the_tail", implementation={"emulate": True}, domain=domain)
    words = shlex.split(run(path).cases[0]["reproduce"])
    assert words[-1] == "--config=double:BLOCK=64,num_warps=4"
    assert "accuracy" in run(*words[words.index("run") + 1 :]).cases[0]["failed_checks"]
    explored = command("kernelgate", "explore", path, "--time=1")
    assert explored.status == 1 and words[-1] in explored.output
