"""`kernelgate explore`. Searches end by their first failure or by running out of cases, where they can."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from kernelgate.cases.expansion import expand
from kernelgate.cases.sampling import Dice
from kernelgate.model.verdict import Settings
from kernelgate.search.explore.candidates import Candidates
from kernelgate.search.explore.causes import Grouper
from kernelgate.search.explore.search import Search, Stop
from kernelgate.spec import loading
from kernelgate.worker.runner import Runner

BENCHMARKS = Path(__file__).parents[2] / "benchmarks/specs"
PLAIN = {"layouts": ["dense"], "values": ["normal"]}
DOMAIN = {"axes": {"rows": {"range": [0, 1000]}, "n": {"range": [1, 40]}}}
TWO_PATHS = """
    def kernel(x):
        if len(x) > 256:
            return x * 2 + WRONG
        return x + x
"""
MERGE = """
    def merge(a, b, is_guarded):
        top = torch.maximum(a, b)
        top = top.nan_to_num(neginf=0) if is_guarded else top
        return ((a - top).exp() + (b - top).exp()).log().add(top).exp()

    def oracle(a, b):
        return a.double().exp() + b.double().exp()

    def kernel(a, b):
        return merge(a, b, False)
"""


@pytest.fixture
def explore(command):
    return lambda *words: command("kernelgate", "explore", *words, "--junitxml=report.xml")


@pytest.fixture
def searched(supervisor):
    """Searches for so many steps, whatever the machine's speed."""

    def searched(path, steps=150, seed=0, until=None):
        supervisor.restart()
        supervisor.settings, left = Settings(seed, trace=True), iter(range(steps))

        def check_in():
            if next(left, None) is None:
                raise Stop

        def report(result):
            if until in result.verdict.failures:
                raise Stop

        search = Search(expand(loading.load(path)), Runner(supervisor), Dice(str(seed)), report, check_in)
        with pytest.raises(Stop):
            assert search.open()
            search.run()
        return search

    return searched


def smallest(search):
    return [cause.smallest for cause in Grouper(search, 120).causes()]


def test_a_skipped_case_is_not_counted_as_judged(spec, explore):
    outcome = explore(spec("values.py:returns", "npu"), "--time=1")
    assert outcome.status == 5 and "takes `device: cpu`" in outcome.output, outcome.output
    assert "0 cases judged, 0 probes, 0 paths, 0 failed, 1 not judged" in outcome.output


@pytest.mark.slow
def test_it_finds_a_switch_and_the_saved_spec_gates_on_it(spec, write, explore, run):
    path = spec(code=TWO_PATHS.replace("WRONG", "1"), domain=DOMAIN | PLAIN)
    outcome = explore(path, "--time=4", "--save=found/more.yaml")
    assert outcome.status == 1 and "Failure 1 of 1" in outcome.output, outcome.output
    assert "The smallest:\n  double/impl/explored/rows=257,n=1\n" in outcome.output
    assert "2 paths found; the spec's own grids reach 1" in outcome.output
    assert "from rows = 257: ops.py:5" in outcome.output
    assert len(outcome.cases) == int(re.findall(r"(\d+) cases judged", outcome.output)[-1])

    saved = run("found/more.yaml").cases
    assert {"rows=256", "rows=257"} <= {re.search(r"rows=\d+", case["case"])[0] for case in saved}
    assert all(
        (case["result"] == "failure") == (int(re.search(r"rows=(\d+)", case["case"])[1]) > 256) for case in saved
    )
    spec(code=TWO_PATHS.replace("WRONG", "0"), domain=DOMAIN | PLAIN)
    assert run("found/more.yaml").status == 0
    spec(code="def kernel(x):\n    return x + x\n", domain=DOMAIN | PLAIN)
    assert explore(path, "--time=0.2", "--save=found/more.yaml").status == 0
    assert {case["case"] for case in saved} <= {
        case.id for case in expand(loading.load(path.parent / "found/more.yaml"))
    }


@pytest.mark.slow
def test_it_takes_a_kernel_option_and_a_spec_with_only_a_domain(spec, explore, run):
    path = spec("values.py:returns", code=TWO_PATHS.replace("WRONG", "1"), domain=DOMAIN | PLAIN)
    path.write_text(
        yaml.safe_dump({key: item for key, item in yaml.safe_load(path.read_text()).items() if key != "grids"})
    )
    outcome = explore(path, "--kernel=ops.py:kernel@cpu", "--time=60", "-x", "--save=more.yaml")
    assert outcome.status == 1, outcome.output
    words = shlex.split(re.search(r"reproduce.*?(run .*)", outcome.output, re.IGNORECASE | re.DOTALL)[1].split("\n")[0])
    assert [case["result"] for case in run(*words[1:]).cases] == ["failure"]
    assert run("more.yaml", "--case=*/candidate/*").status == 1


@pytest.mark.slow
def test_masked_rows_fall_in_the_same_places_of_two_inputs(spec, searched):
    tensor = {"shape": ["rows", "n"], "dtype": "float32"}
    outputs = {"y": tensor | {"tolerance": {"rtol": 1e-4, "atol": 1e-4}}}
    path = spec(code=MERGE, oracle="ops.py:oracle", inputs={"a": tensor, "b": tensor}, outputs=outputs)
    assert any("a.values=masked,b.values=masked" in result.case.id for result in smallest(searched(path)))


@pytest.mark.parametrize(("key", "failures"), [("x.shape", 1), ("(x.shape, factor)", 0)])
def test_the_same_shapes_are_tried_with_another_scalar(spec, searched, key, failures):
    code = f"""
        made = {{}}

        def oracle(x, factor):
            return x * factor

        def kernel(x, factor):
            return x * made.setdefault({key}, factor)
    """
    found = smallest(searched(spec(code=code, oracle="ops.py:oracle", params={"factor": 3.0}), steps=60))
    assert [len(result.after) for result in found] == [1] * failures


def test_a_scalar_that_the_spec_never_gave_may_be_refused(spec, searched):
    code = "def oracle(x, p):\n    return x * p\n\ndef kernel(x, p):\n    assert p == 2\n    return x + x\n"
    path = spec(code=code, oracle="ops.py:oracle", params={"p": 2.0}, domain=DOMAIN | PLAIN)
    verdicts = [result.verdict for result in searched(path, 40).findings.results.values()]
    assert any(verdict.refusal for verdict in verdicts) and not any(verdict.failures for verdict in verdicts)


def test_failures_are_grouped_by_cause_and_shrunk_in_layout_and_values(spec, searched):
    code = """
        def kernel(x):
            y = (x * 2).contiguous()
            y += (len(x) >= 500) + (x.data_ptr() % 16 != 0 and x.shape[1] > 4)
            return y
    """
    domain = DOMAIN | {"layouts": ["dense", "offset"], "values": ["normal", "tied"]}
    found = {result.case.id.split("/")[-1] for result in smallest(searched(spec(code=code, domain=domain)))}
    assert found == {"rows=500,n=1", "rows=1,n=5,x.layout=offset"}


def test_a_seed_gives_one_order(spec, searched):
    path = spec("values.py:returns", domain=DOMAIN)
    first, longer, other = (list(searched(path, *how).findings.results) for how in ((60, 0), (90, 0), (60, 1)))
    assert first == longer[: len(first)] and first != other and len(longer) > len(first)


def test_with_no_domain_a_refusal_is_listed_and_the_oracles_is_dropped(spec, explore):
    code = """
        def oracle(x):
            assert len(x) != 2
            return x * 2

        def kernel(x):
            if len(x) == 3:
                raise ValueError("three is not supported")
            return x * 2
    """
    outcome = explore(
        spec(code=code, oracle="ops.py:oracle", grids={"g": {"axes": {"rows": [1, 4], "n": [2]}}}), "--time=2"
    )
    assert outcome.status == 0, outcome.output
    assert re.search(r"refused:\n.*three is not supported", outcome.output) and "Dropped, since" in outcome.output


@pytest.mark.slow
def test_it_goes_on_after_a_crash_and_a_hang(spec, explore):
    code = """
        def kernel(x):
            if len(x) == 2:
                os.abort()
            time.sleep(20 * (len(x) == 3))
            return x * 2
    """
    path = spec(code=code, domain={"axes": {"rows": {"range": [1, 6]}, "n": [37]}} | PLAIN)
    outcome = explore(path, "--time=60", "--case-timeout=1")
    results = {(re.search(r"rows=(\d)", case["case"])[1], case["result"]) for case in outcome.cases}
    assert results == {(rows, "failure" if rows in "23" else "passed") for rows in "123456"}
    assert "Failure 2 of 2" in outcome.output


def test_ctrl_c_reports_and_saves_what_it_has(spec, environment, tmp_path):
    path = spec(code=TWO_PATHS.replace("WRONG", "1"), domain=DOMAIN | PLAIN)
    # A shell starts a job in the background with Ctrl-C ignored.
    words = ["env", "--default-signal=INT", sys.executable, "-m", "kernelgate", "explore", path]
    words += ["--time=200", "--save=more.yaml"]
    with subprocess.Popen(
        words, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        next(line for line in process.stdout if re.search(r"paths, [1-9]\d* failed", line))
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 2 and "Failure 1 of 1" in output and "2 paths found" in output, output
    assert len(expand(loading.load(tmp_path / "more.yaml"))) > 2


def test_save_overwrites_only_its_own_file(spec, write, explore):
    mine = write("mine.yaml", "mine")
    outcome = explore(spec("values.py:returns"), "--save", mine)
    assert (outcome.status, mine.read_text()) == (4, "mine") and "not overwritten" in outcome.output


@pytest.mark.parametrize("domain", [None, {"axes": {"rows": {"range": [1, "2**20"]}, "n": {"range": [1, 8192]}}}])
def test_large_cases_lie_just_past_32_bits(spec, domain):
    cases = expand(
        loading.load(spec("values.py:returns", domain=domain, grids={"g": {"axes": {"rows": [1, 9], "n": [8, 64]}}}))
    )
    sizes = [point.plan.most_elements for point in Candidates(cases, Dice(""), None).past_32_bits()]
    assert sizes and all(2**31 < size < 2**31 + 2**26 for size in sizes)


def test_a_compiled_wrapper_is_not_disturbed_by_tracing(spec, searched):
    code = "kernel = torch.compile(lambda x: x * 2, backend='eager', dynamic=True, fullgraph=True)"
    findings = searched(spec(code=code, domain={"axes": {"rows": {"range": [2, 50]}, "n": [37]}} | PLAIN), 20).findings
    assert len(findings.results) > 5 and all(
        "accuracy" in result.verdict.checks for result in findings.results.values()
    )
    assert not any(result.verdict.failures for result in findings.results.values())


@pytest.mark.gpu
@pytest.mark.parametrize("skipped", [{}, {"graph": "so that the profiler names the kernels"}])
def test_a_report_names_the_device_kernels(spec, run, skipped):
    code = "def kernel(x):\n    x.softmax(-1)\n    return x * 2\n"
    [case] = run(spec(code=code, device="cuda", implementation={"skip_checks": skipped})).cases
    assert len(case["kernels"].split()) == 2 and "softmax" in case["kernels"].lower()


@pytest.mark.gpu
def test_it_finds_the_overrun_in_torchs_flash_attention(searched):
    if not torch.__version__.startswith("2.11"):
        pytest.skip("the fault is known in torch 2.11")
    *_, last = searched(BENCHMARKS / "flash.yaml", 600, until="bounds").findings.results.values()
    assert "written past its end" in last.verdict.failures["bounds"]
