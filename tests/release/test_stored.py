"""Files written by each release must keep opening. Never regenerate those under stored/."""

from pathlib import Path

import pytest

from kernelgate.release import gate, policy
from kernelgate.report import junit


@pytest.mark.parametrize("folder", sorted((Path(__file__).parents[1] / "stored").iterdir()), ids=lambda path: path.name)
def test_a_stored_spec_policy_and_report_still_ship(folder, judge_all):
    stored = junit.read([folder / "report.xml"])
    decision = gate.decide(stored, policy.load(folder / "release.yaml"))
    [spec] = set(folder.glob("*.yaml")) - {folder / "release.yaml"}
    assert (decision.blockers, len(decision.waived)) == ([], 1)
    # The same data and the same digest, or `diff` would call every case changed.
    assert [verdict.digest for verdict in judge_all(spec)] == [record.verdict.digest for record in stored.records]
