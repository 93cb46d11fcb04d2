import pytest

from kernelgate.model.verdict import Judged
from kernelgate.release import diff
from kernelgate.report import groups, junit

CASE = "op/mine/grid/n=1"
FAILS = {"failed": ["bounds"]}
IMPRECISE = {"properties": {"grade": "imprecise"}}
B200 = {"device": "NVIDIA B200"}


@pytest.mark.parametrize(
    ("old", "new", "regressions", "changes"),
    [
        ([{}], [{"build_id": "b2"}], [], []),
        ([{}], [FAILS], ["new failures"], []),
        ([], [FAILS], ["new failures"], []),
        ([FAILS], [FAILS], [], []),
        ([FAILS | IMPRECISE], [FAILS], ["new failures"], []),
        ([FAILS], [FAILS | IMPRECISE], [], ["fault changed"]),
        ([FAILS], [FAILS | {"after": ["op/mine/grid/n=2"]}], [], ["fault changed"]),
        ([FAILS], [FAILS | {"failed": ["accuracy", "bounds"]}], ["new failures"], []),
        ([FAILS, B200], [FAILS, FAILS | B200], ["new failures"], []),
        ([{}], [{"error": "the oracle raised"}], ["new failures"], []),
        ([FAILS], [{}], [], ["fixed"]),
        ([FAILS], [{"evidence": "rejected"}], ["less evidence"], []),
        ([{"judged": {"y": Judged(9)}}], [{"judged": {"y": Judged(0)}}], ["less evidence"], []),
        ([{"failed": ["accuracy"], "judged": {}}], [{"judged": {"y": Judged(0)}}], ["less evidence"], []),
        ([FAILS | {"judged": {}}], [{"judged": {"y": Judged(0)}}], [], ["fixed"]),
        ([{"helpers": "a"}], [{"helpers": "b", "digest": "11"}], [], ["definition changed"]),
        ([{"helpers": ""}], [{"helpers": "b"}], [], []),
        ([{}], [], ["gone"], []),
        ([{}, B200], [{}], ["gone"], []),
        ([{}], [B200], [], []),
        ([FAILS], [{"checks": ["accuracy", "run"]}], ["less evidence"], []),
        ([{}], [{"skip": "because", "device": "none", "evidence": "none"}], ["newly skipped"], []),
        ([FAILS], [{"skip": "because", "evidence": "none"}], ["newly skipped"], []),
        ([{}], [{"evidence": "rejected"}], ["less evidence"], []),
        ([{}], [{"evidence": "rejected", "result": "passed"}], ["less evidence"], []),
        ([{"evidence": "rejected", "result": "passed"}], [{"evidence": "rejected"}], [], []),
        ([{}], [{"evidence": "emulated", "device": "cpu"}], ["less evidence"], []),
        ([{}], [{"checks": ["accuracy", "run"]}], ["less evidence"], []),
        ([{}], [{"digest": "11", "margin": 0.9}], [], ["bits changed, still passing", "margin grew"]),
        ([{}], [{"digest": "11", "margin": 0.9, "seed": 1}], [], []),
        ([{}], [{"digest": "11", "definition": "e"}], [], ["definition changed"]),
        ([], [{}], [], ["added"]),
        ([{"kernels": ["gemv"]}], [{"kernels": ["gemm", "reduce"]}], [], ["path changed"]),
        ([{}], [{"kernels": ["gemm"]}], [], []),
    ],
)
def test_each_kind_of_change(report, old, new, regressions, changes):
    def side(name, runs):
        paths = [report(f"{name}{i}.xml", [CASE], **run) for i, run in enumerate(runs)]
        return junit.read([*paths, report(f"{name}.xml", ["op/mine/grid/n=2"])])

    found = diff.compare(side("old", old), side("new", new))
    assert [[finding.text.partition(":")[0] for finding in part] for part in found] == [regressions, changes]


def test_the_diff_and_the_faults_put_wrong_first(report):
    grades = ["limited", "wrong", "imprecise"]
    paths = [
        report(f"{grade}.xml", [f"op/mine/grid/n={grade}"], properties={"grade": grade}, **FAILS) for grade in grades
    ]
    [new], _ = diff.compare(junit.Reports(), reports := junit.read(paths))
    faults = groups.by_fault(reports.records, [])
    assert [line.split(": ")[1] for line in new.cases] == ["wrong", "imprecise", "limited"]
    assert [fault.facts["grade"] for fault in faults] == ["wrong", "imprecise", "limited"]


def test_the_command_takes_folders_and_exits_1_on_a_regression(report, command, write):
    report("old/a.xml", [CASE]), report("new/a.xml", [CASE], **FAILS), write("cut.xml", "<testsuite")
    outcome = command("kernelgate", "diff", "old", "new")
    assert (outcome.status, f"{CASE} on NVIDIA H100: wrong: bounds" in outcome.output) == (1, True)
    assert command("kernelgate", "diff", "new", "old").status == 0
    assert command("kernelgate", "diff", "old", "cut.xml").status == 4
