"""Follow the example in docs/development.md, in a copy of the engine."""

import os
import re
import shutil
from pathlib import Path

import pytest

import kernelgate

ROOT = Path(__file__).parents[2]


@pytest.fixture
def later(tmp_path, environment, command):
    """Runs a later kernelgate, which has the example's check."""
    engine = shutil.copytree(Path(kernelgate.__file__).parent, tmp_path / "later/kernelgate")
    section = (ROOT / "docs/development.md").read_text().partition("## Add a check")[2]
    code, line = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    (engine / "engine/checks/aligned.py").write_text(code)
    catalog = engine / "model/catalog.py"
    catalog.write_text(catalog.read_text().replace('Check("stream"', f'{line.strip()}\n    Check("stream"'))
    paths = os.pathsep.join([str(engine.parent), environment["PYTHONPATH"]])
    return lambda *words: command("kernelgate", *words, PYTHONPATH=paths)


def test_the_check_fails_a_faulty_kernel_and_can_be_skipped(later, spec):
    code = """
        def kernel(x): return x + x
        def shifted(x): return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x + x)
    """
    implementations = {name: {"call": f"ops.py:{name}", "device": "cpu"} for name in ("kernel", "shifted")}
    implementations["excused"] = implementations["shifted"] | {"skip_checks": {"aligned": "it promises less"}}
    right, wrong, excused = later(
        "run", spec(code=code, implementations=implementations), "--junitxml=report.xml"
    ).cases
    assert right["result"] == "passed" and "aligned" in right["checks"]
    assert wrong["failed_checks"] == "aligned"
    assert excused["result"] == "passed" and "promises less" in excused["not_run.aligned"]


def test_a_stored_report_still_ships_unless_the_policy_requires_the_check(later, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/1", tmp_path / "stored")
    words = ("gate", stored / "report.xml", "--policy", policy := stored / "release.yaml")
    outcome = later(*words)
    assert outcome.status == 0
    assert "2 cases ran under an older kernelgate, which lacked state, kept, thread, aligned" in outcome.output
    policy.write_text(policy.read_text() + "require_checks: [aligned]\n")
    outcome = later(*words)
    assert outcome.status == 1
    assert "2 cases did not run the required check aligned" in outcome.output
