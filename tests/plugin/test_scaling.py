"""Several workers, gateways, and runs that are cancelled."""

import itertools
import json
import signal
import subprocess
import sys
import time
import types
import xml.etree.ElementTree as ET

import pytest

from kernelgate.engine.device.devices import own_index

FOUR = {"axes": {"rows": [2], "n": [1, 2, 3, 4]}}


def test_workers_take_the_visible_devices_in_turn(monkeypatch):
    def index(worker):
        monkeypatch.setenv("PYTEST_XDIST_WORKER", worker)
        return own_index(types.SimpleNamespace(device_count=lambda: 3))

    assert [index(worker) for worker in ("", "gw0", "gw1", "gw2", "gw3", "gw10")] == [0, 0, 1, 2, 0, 1]


@pytest.mark.slow
def test_large_cases_take_turns_and_waiting_is_not_timed(spec, run, tmp_path, device):
    code = """
        def kernel(x): return x + x
        def oracle(x):
            start = time.time()
            time.sleep(1)
            with open("spans", "a") as file: print(start, time.time(), file=file)
            return x + x
    """
    path = spec(code=code, device=device, oracle="ops.py:oracle", grids={"main": FOUR | {"large": True}})
    assert run(path, "--large", "-n2", "--case-timeout=0.9").status == 0
    spans = sorted(tuple(map(float, line.split())) for line in (tmp_path / "spans").read_text().splitlines())
    assert len(spans) == 4
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


def test_gateways_given_by_tx(spec, run):
    path = spec(code="def kernel(x): return x * int(os.environ['FACTOR'])", grids={"main": FOUR})
    gateways = ["--tx", "popen//env:FACTOR=2", "--tx", f"popen//python={sys.executable}//env:FACTOR=3"]
    outcome = run(path, "--dist=each", *gateways)
    assert outcome.status == 1
    assert sorted((case["case"][-1], case["result"]) for case in outcome.cases) == [
        (n, result) for n in "1234" for result in ("failure", "passed")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [(), ("-n1",)], ids=["alone", "xdist"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_run_that_is_cancelled_again_and_again_leaves_a_report(spec, tmp_path, environment, number, workers):
    code = "def kernel(x, n):\n    if n == 3: open('stuck', 'w').close(), time.sleep(100)\n    return x + x"
    process = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "kernelgate",
            "run",
            spec(code=code, grids={"main": FOUR}),
            "--junitxml=r.xml",
            *workers,
        ],
        cwd=tmp_path,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "stuck").exists():
        assert process.poll() is None
        time.sleep(0.05)
    time.sleep(0.3)
    for pause in (0, 0.001, 0.05, 0):  # an impatient user, or a CI system that signals each process and its group
        process.send_signal(number)
        time.sleep(pause)
    assert process.wait(60) == 2
    assert [case.get("name")[-3:] for case in ET.parse(tmp_path / "r.xml").iter("testcase")] == ["n=1", "n=2"]


@pytest.mark.slow
def test_an_implementation_that_had_finished_keeps_its_verdict_when_workers_are_cancelled(spec, tmp_path, environment):
    code = """
        def kernel(x): return x + x
        def stuck(x, n):
            if n == 3: open('stuck', 'w').close(), time.sleep(100)
            return x + x
    """
    kernels = {name: {"call": f"ops.py:{name}", "device": "cpu"} for name in ("kernel", "stuck")}
    path = spec(code=code, grids={"main": FOUR}, implementations=kernels)
    command = [sys.executable, "-m", "kernelgate", "run", path, "--json=r.jsonl", "-n1"]
    process = subprocess.Popen(command, cwd=tmp_path, env=environment)
    while not (tmp_path / "stuck").exists():
        assert process.poll() is None
        time.sleep(0.05)
    time.sleep(0.3)
    process.terminate()
    assert process.wait(60) == 2
    lines = map(json.loads, (tmp_path / "r.jsonl").read_text().splitlines())
    assert {line["implementation"]: line["grade"] for line in lines} == {"kernel": "passed", "stuck": "error"}


def test_junit_stays_valid_and_small_whatever_a_kernel_prints_or_raises(spec, run):
    code = """
        def kernel(x):
            os.write(2, bytes(range(256)) * 9999 + b"]]>")
            raise ValueError("\\x00\\x1b[31m\\udc80\\uffff<&>" * 99999)
    """
    outcome = run(spec(code=code), "-o", "junit_logging=all")
    assert outcome.report.stat().st_size < 50_000
    assert outcome.cases[0]["text"].startswith("wrong: run failed")
    assert "reproduce: " in outcome.cases[0]["text"]


def test_a_suites_tests_may_each_catch_an_interruption(write, command):
    tests = """
        import signal, pytest

        @pytest.mark.parametrize("turn", [1, 2])
        def test_it(turn):
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)
    """
    assert command("pytest", "-p", "kernelgate.plugin", write("test_it.py", tests)).status == 0
