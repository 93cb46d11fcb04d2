import pytest

from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.spec import loading

RULE = {"match": "must be even", "when": "n % 2"}
CODE = """
    def oracle(x):
        assert x.shape[1] % 2 == 0
        return x * 2

    def kernel(x):
        if x.shape[1] % 2:
            {}
        return x * 2
"""


@pytest.mark.parametrize(
    ("line", "failures"),
    [
        ("raise ValueError('n must be even')", {}),
        ("pass", {"run": "it accepted input that `must_reject` says it has to refuse"}),
        ("return None", {"run": "it accepted input"}),
        ("raise ValueError('no')", {"run": "not the refusal that `must_reject` asks for"}),
        ("x.zero_(); raise ValueError('n must be even')", {"inputs": "changed"}),
    ],
)
def test_the_kernel_must_refuse_cleanly_and_in_the_right_words(judge, line, failures):
    implementation = {"must_reject": RULE, "may_reject": {"match": "no"}}
    verdict = judge(code=CODE.format(line), oracle="ops.py:oracle", implementation=implementation)
    assert verdict.failures.keys() == failures.keys() and not verdict.error
    assert all(words in verdict.failures[check] for check, words in failures.items())


@pytest.mark.slow
def test_such_a_grid_runs_audits_explores_and_ships(spec, run, command, write):
    grids = {"odd": {"axes": {"rows, n": [[1, 1]]}, "must_reject": RULE}, "even": {"axes": {"rows": [2], "n": [4, 8]}}}
    path = spec(code=CODE.format("raise ValueError('n must be even')"), oracle="ops.py:oracle", grids=grids)
    assert [case["evidence"] for case in run(path).cases] == ["rejected", "hardware", "hardware"]
    write("policy.yaml", "version: 1\nspecs: [double.yaml]\n")
    assert command("kernelgate", "gate", "report.xml", "--policy=policy.yaml").output.startswith("SHIP\n")
    assert command("kernelgate", "audit", path).status == 0
    assert command("kernelgate", "explore", path, "--time=0.5").status == 0


def test_may_and_must_are_different_definitions(spec):
    specs = (spec("values.py:returns", implementation={key: RULE}) for key in ("may_reject", "must_reject"))
    assert len({fingerprint(expand(loading.load(path))[0].plan()) for path in specs}) == 2
