import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading
from kernelgate.worker import head_start
from kernelgate.worker.supervisor import Supervisor

ODD_THEN_EVEN = {"main": {"axes": {"rows": [6], "n": [37, 38]}}}


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ("segfaults", "SIGSEGV"),
        ("aborts", "SIGABRT"),
        ("exits_quietly", "exited with status 0"),
        ("raises_system_exit", "SystemExit"),
        ("hangs", "time limit of 1 s"),
    ],
)
def test_a_dying_kernel_fails_one_case(spec, judge_all, passed, kernel, words):
    anything = {"may_reject": {"match": ".*"}}
    bad, good = judge_all(spec(f"values.py:{kernel}", implementation=anything, grids=ODD_THEN_EVEN), timeout=1)
    assert list(bad.failures) == ["run"]
    assert words in bad.failures["run"]
    assert passed(good)


def test_what_was_found_before_a_crash_is_kept(judge):
    code = "calls = []\ndef kernel(x):\n    calls.append(1)\n    return x.mul_(3) if len(calls) == 1 else os.abort()"
    assert [(f.check, f.kind, f.tensor) for f in judge(code=code).findings] == [
        ("inputs", "changed_input", "x"),
        ("accuracy", "wrong_values", "y"),
        ("run", "crash", None),
    ]


def test_a_hang_shows_where_the_kernel_stood(judge):
    assert "in hangs" in judge("values.py:hangs", settings={"timeout": 0.5}).printed


@pytest.mark.parametrize("body", ["raise KeyError('oops')", "os.abort()", "return None", "return x[0]", "return 'y'"])
def test_a_broken_oracle_is_an_error_and_no_failure(judge, body):
    verdict = judge("values.py:returns", code=f"def oracle(x): {body}", oracle="ops.py:oracle")
    assert verdict.error
    assert not verdict.failures


def test_importing_and_the_oracle_do_not_count_against_the_limit(judge, passed):
    code = """
        time.sleep(1)
        def kernel(x): return x + x
        def oracle(x): return time.sleep(1) or x + x
    """
    assert passed(judge(code=code, oracle="ops.py:oracle", settings={"timeout": 0.5}))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_time_in_a_compiler_does_not_count_against_the_limit(judge, passed, tmp_path):
    code = f"""
        import functools, shutil, subprocess
        @functools.cache
        def build(): subprocess.run([shutil.copy(shutil.which("sleep"), "{tmp_path}/ptxas"), "2.5"], check=True)
        def kernel(x): return build() or x + x
    """
    assert passed(judge(code=code, settings={"timeout": 1}))


def test_a_kernel_that_cannot_be_imported_fails_run(judge):
    verdict = judge(code="raise OSError('undefined symbol')", implementation={"may_reject": {"match": "symbol"}})
    assert "undefined symbol" in verdict.failures["run"]


def test_a_flood_of_output_neither_blocks_nor_fills_the_report(judge, passed):
    verdict = judge(code="def kernel(x): return os.write(1, b'\\xff' * 2**20) and x + x")
    assert passed(verdict)
    assert 0 < len(verdict.printed) < 10_000


def alive(marker):
    def carries(process):
        try:
            return marker.encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    return [process.name for process in Path("/proc").glob("[0-9]*") if carries(process)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("moment", ["starting", "hung", "hung under xdist", "interrupted"])
def test_no_process_outlives_pytest(spec, tmp_path, environment, moment):
    path = spec(
        code="""
        import ctypes, subprocess
        def kernel(x):
            subprocess.Popen(["sleep", "100"])
            subprocess.run("setsid sleep 100 &", shell=True)
            open("hung", "w").close()
            ctypes.PyDLL(None).sleep(100)
        """
    )
    marker = f"marker-{os.getpid()}-{moment}"
    parent = subprocess.Popen(
        [sys.executable, "-m", "kernelgate", "run", path, "-n2" if "xdist" in moment else "-n0"],
        cwd=tmp_path,
        env=environment | {"MARKER": marker},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert wait_until(lambda: len(alive(marker)) > 1 if moment == "starting" else (tmp_path / "hung").exists())
    parent.send_signal(signal.SIGINT if moment == "interrupted" else signal.SIGKILL)
    parent.wait()
    assert wait_until(lambda: not alive(marker), seconds=3 if "hung" in moment else 60)


@pytest.mark.gpu
@pytest.mark.parametrize(("ending", "words"), [("return y", "left a CUDA error unchecked"), ("1 / 0", "ZeroDivision")])
def test_an_error_that_a_kernel_leaves_in_the_cuda_runtime_is_its_own(spec, judge_all, passed, ending, words):
    code = f"""
        import ctypes
        from cuda import pathfinder

        runtime = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cudart").abs_path)

        def kernel(x):
            y = x * 2
            if len(x) == 1:
                runtime.cudaSetDevice(999)
                {ending}
            return y
    """
    first, second = judge_all(spec(device="cuda", code=code, grids={"g": {"axes": {"rows": [1, 2], "n": [5]}}}))
    assert words in first.failures["run"]
    assert passed(second)


@pytest.mark.parametrize("changes", [False, True])
def test_a_launcher_with_a_head_start_serves_only_if_nothing_it_inherits_has_changed(spec, monkeypatch, changes):
    head_start.abandon()
    monkeypatch.setenv("FACTOR", "3" if changes else "2")
    head_start.begin()
    early = head_start._started[0][0].process
    monkeypatch.setenv("FACTOR", "2")  # as a conftest.py may
    [case] = expand(loading.load(spec(code="def kernel(x): return x * int(os.environ['FACTOR'])")))
    with closing(Supervisor(Settings())) as supervisor:
        verdict = supervisor.run(case.plan())
        assert "accuracy" in verdict.checks and not verdict.failures
        assert (supervisor.launcher.process is early) != changes
    assert early.poll() is not None


def test_what_is_slow_to_import_is_loaded_for_all_only_once_workers_come_and_go(spec):
    code = "import sys\ndef kernel(x): return x * (2 if 'sympy' in sys.modules else 3)"
    [case] = expand(loading.load(spec(code=code)))
    with closing(Supervisor(Settings())) as supervisor:
        was_loaded = []
        for _ in range(4):
            was_loaded.append(not supervisor.run(case.plan()).failures)
            supervisor.restart()
    assert was_loaded == [False, False, True, True]
