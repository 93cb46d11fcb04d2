"""Triton's compiler really runs here. On a CPU it builds for an H100, behind a driver that interprets the launches."""

import importlib.util
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

KERNELS = Path(__file__).parents[1] / "kernels"


@pytest.fixture
def compiled(spec, run, tmp_path, device):
    """Gives the run's outcome, and how many builds were compiled in each way. All its runs share one cache."""

    def compiled(name, *words, sizes=(37,), code=None, **variables):
        grids = {"main": {"axes": {"rows": [1], "n": list(sizes)}}}
        call = f"{'ops' if code else 'tuned'}.py:{name}"
        skipped = dict.fromkeys(["graph", "stream", "overlap"], "some of these kernels wait for the device")
        path = spec(
            call, device, code, {"requires": [f"{KERNELS}/stub_driver.py"], "skip_checks": skipped}, grids=grids
        )
        (log := tmp_path / "builds").write_text("")
        variables |= {"BUILDS": str(log), "TRITON_CACHE_DIR": str(tmp_path / "cache"), "TRITON_INTERPRET": "0"}
        return run(path, *words, DEVICE=device, **variables), Counter(log.read_text().split())

    return compiled


@pytest.mark.slow
def test_a_kernels_configs_are_compiled_together_and_a_fresh_process_compiles_nothing(compiled):
    for expected in ({"thread": 3}, {}):
        outcome, builds = compiled("drops_the_tail")
        [case] = outcome.cases
        assert (case["configs.failed"], builds) == ("double:BLOCK=64,num_warps=4", expected), outcome.output


# The second case waits, so that the scout gets ahead.
WAITING = f"""
    import sys
    sys.path.append({str(KERNELS)!r})
    from tuned import built_for_each_size
    def kernel(x):
        for _ in range(300 if x.numel() == 2 and is_judge(x) else 0):
            if len(open(os.environ["BUILDS"]).readlines()) < int(os.environ["AWAITED"]):
                time.sleep(0.1)
        return built_for_each_size(x)
    def is_judge(x):
        return bool(built_for_each_size(x[:, :1].clone().fill_(1)).item() == 2)
"""


def test_later_cases_are_compiled_while_earlier_ones_run(compiled):
    outcome, builds = compiled("kernel", sizes=(1, 2, 3, 4), code=WAITING, AWAITED="8")
    assert (outcome.status, builds) == (0, {"thread": 2, "fork": 6}), outcome.output


@pytest.mark.slow
def test_a_warm_cache_calls_for_no_scout_and_a_scout_times_nothing_for_another_tuner(compiled, tmp_path):
    code = f"""
        import sys, triton
        sys.path.append({str(KERNELS)!r})
        import tuned
        plain = triton.jit(tuned.double)
        print(file=open("imports", "a"))
        def kernel(x):
            for _ in range(10):
                plain[(1,)](x, y := torch.zeros_like(x), x.numel(), 32)
            print(bool(y.any()), file=open("timed", "a"))
            time.sleep(0.2 * (x.numel() == 5))
            return y
    """
    for imports in (2, 3):
        outcome, _ = compiled("kernel", sizes=(2, 3, 4, 5), code=code)
        assert outcome.status == 0 and len((tmp_path / "imports").read_text()) == imports, outcome.output
    assert set((tmp_path / "timed").read_text().split()) == {"True"}


@pytest.mark.slow
def test_a_crash_in_compiling_ahead_changes_no_verdict(compiled):
    outcome, builds = compiled("built_for_each_size", sizes=(1, 2, 3, 4), CRASH="1")
    assert (outcome.status, builds) == (0, {"launch": 8}), outcome.output
    assert {case["configs"] for case in outcome.cases} == {"2/2"}


def test_compiling_ahead_can_be_turned_off_and_a_config_that_needs_too_much_is_listed(compiled):
    outcome, builds = compiled("too_many_threads", "--no-compile-ahead")
    [case] = outcome.cases
    assert (outcome.status, builds, case["configs"]) == (0, {"launch": 3}, "2/3"), outcome.output
    assert "configs not applicable: double:BLOCK=32,num_warps=64" in outcome.output


def test_builds_that_differ_in_a_constant_or_a_specialisation_have_other_names(write, command, tmp_path):
    script = f"""
        import sys, torch, triton
        sys.path.append({str(KERNELS)!r})
        import stub_driver, tuned
        from kernelgate.toolchains import triton_builds
        kernel = triton.jit(tuned.double)
        def names(size, block):
            with triton_builds.noting_launches(builds := []):
                kernel[(1,)](torch.ones(size), torch.ones(size), size, block)
            return triton_builds.told_apart(["double", "other"], builds)
        assert names(5, 32) == names(7, 32) and len({{names(5, 32), names(16, 32), names(5, 64)}}) == 3
        assert [name.partition("#")[0] for name in names(5, 32)] == ["double<", "other"]
    """
    write("script.py", script)
    outcome = command("script", TRITON_CACHE_DIR=str(tmp_path / "cache"), TRITON_INTERPRET="0")
    assert outcome.status == 0, outcome.output
