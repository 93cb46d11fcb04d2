"""A blocker's command and its fault's have the same options, and work in the same folder."""

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.release import gate, policy
from kernelgate.report import junit
from kernelgate.spec import loading

FIRST = "double/impl/g/rows=1,n=1"


@pytest.fixture
def commands(spec, report, write, tmp_path, monkeypatch):
    """The fault's and the blockers', where the first case failed and the second is lost. The spec is in sub/."""

    def commands(reproduce, folder, call="values.py:returns", **fields):
        path = spec(call, "cuda", name="sub/double", grids={"g": {"axes": {"rows": [1], "n": [1, 2]}}})
        failure = {"failed": ["bounds"], "reproduce": reproduce, "folder": str(tmp_path / folder), "build_id": ""}
        found = junit.read([report("r.xml", expand(loading.load(path))[:1], **failure, **fields)])
        monkeypatch.chdir(tmp_path)
        decision = gate.decide(found, policy.load(write("p.yaml", "{version: 1, specs: sub/double.yaml}")))
        return [each.command for each in (*decision.faults, *decision.blockers)]

    return commands


def test_a_blocker_keeps_the_options_of_its_failures(commands):
    options = "--kernelgate-bench --config=a:B=1 --require=cuda --sanitize=racecheck --case-timeout=600"
    _, failed, lost = commands(f"pytest test_it.py --case {FIRST} {options}", ".", case_timeout=600)
    assert f"{FIRST} --bench --require=cuda --sanitize=racecheck --case-timeout=600 --config=all --junitxml" in failed
    assert "n=2 --case-timeout=600 --require=cuda --junitxml" in lost


@pytest.mark.parametrize(
    ("start", "folder", "expected"),
    [
        ("kernelgate run sub/double.yaml", ".", "kernelgate run sub/double.yaml --case {}"),
        ("kernelgate run double.yaml", "sub", "(cd sub && kernelgate run double.yaml --case {})"),
        ("bin/python -m kernelgate run double.yaml", "elsewhere", "kernelgate run sub/double.yaml --case {}"),
        ("pytest test_gone.py", "elsewhere", "kernelgate run sub/double.yaml --case {}"),
        ("pytest test_it.py", "elsewhere", "pytest test_it.py --case {}"),
    ],
)
def test_a_faults_command_works_in_the_gates_folder(commands, write, start, folder, expected):
    write("test_it.py", "")
    fault, blocker, _ = commands(f"{start} --case {FIRST}", folder)
    assert fault == expected.format(FIRST) and blocker.startswith(f"kernelgate run sub/double.yaml --case {FIRST} ")


def test_a_blocker_goes_to_the_folder_in_which_the_kernels_module_is(commands, write):
    write("sub/my_ops.py", "")
    _, blocker, _ = commands(f"kernelgate run double.yaml --case {FIRST}", "sub", call="my_ops:kernel")
    assert blocker.startswith("(cd sub && kernelgate run double.yaml --case ") and "--junitxml=../rerun-" in blocker
