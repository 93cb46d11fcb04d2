import pytest

from kernelgate.model.verdict import Timing

SLEEPS = """
    def kernel(x):
        time.sleep(0.002)
        return x * 2

    def slow(x):
        time.sleep(0.03)
        return x * 2

    def wrong(x):
        return x * 3
"""


@pytest.mark.slow
def test_only_right_kernels_are_timed_side_by_side_and_on_the_bench_grid(spec, command):
    grids = {"main": {"axes": {"rows, n": [[1, 1]]}}, "bench": {"large": True, "axes": {"rows, n": [[6, 37]]}}}
    kernels = {name: {"call": f"ops.py:{name}", "device": "cpu"} for name in ("kernel", "slow", "wrong")}
    kernels["emulated"] = {"call": "ops.py:kernel", "device": "npu", "emulate": True}
    path = spec(code=SLEEPS, grids=grids, implementations=kernels)
    outcome = command("kernelgate", "bench", path, "--junitxml=report.xml")
    assert outcome.status == 1, outcome.output
    quick, slow, wrong, emulated = outcome.cases
    assert float(quick["time.seconds"]) >= 0.002 and float(slow["time.seconds"]) >= 0.03
    assert float(quick["time.bytes"]) == 2 * 6 * 37 * 4
    assert "time.seconds" not in wrong | emulated
    title, first, second = outcome.output.partition("time / best\n")[2].splitlines()[:3]
    assert (title, first.split()[0], second.split()[0]) == ("bench/rows=6,n=37 on cpu", "double/kernel", "double/slow")
    assert command("kernelgate", "bench", path, "--case", "*/emulated/main/*").status == 5


def test_an_in_place_kernel_gets_its_input_afresh_for_every_timed_call(judge):
    code = """
        seen = set()
        def kernel(x):
            seen.add(float(x.mul_(2).sum()))
            assert len(seen) <= 2  # the case's data, and the other data
    """
    verdict = judge(code=code, outputs={"x": {"tolerance": "exact"}}, settings={"bench": True})
    assert not verdict.failures and verdict.timing.bytes == 2 * 6 * 37 * 4


def test_a_kernel_that_goes_wrong_while_it_is_timed_fails(judge):
    code = "calls = []\ndef kernel(x):\n    calls.append(1)\n    return x * 2 * (len(calls) < 5)"
    assert list(judge(code=code, settings={"bench": True}).failures) == ["repeat"]


def test_a_broadcast_input_counts_once_and_keeps_its_alignment(judge):
    inputs = {"x": {"shape": ["rows", "n"], "dtype": "float32", "strides": [0, 1], "align": 256}}
    code = "def kernel(x):\n    assert x.data_ptr() % 256 == 0\n    return x * 2"
    assert judge(code=code, inputs=inputs, settings={"bench": True}).timing.bytes == 7 * 37 * 4


@pytest.mark.gpu
def test_the_hosts_time_is_left_out_and_the_devices_is_not(judge):
    code = "def kernel(x):\n    time.sleep(0.02)\n    torch.cuda._sleep(2_000_000)\n    return x * 2"
    timing = judge(code=code, device="cuda", settings={"bench": True}).timing
    assert 0.0005 < timing.seconds < 0.02


@pytest.mark.parametrize(
    ("seconds", "spread", "changes", "options", "word"),
    [
        (1.03e-3, 0, {}, [], "No change"),
        (1.2e-3, 0, {}, [], "slower: 1 case"),
        (1.2e-3, 0, {}, ["--slower=25"], "No change"),
        (1.2e-3, 0.2, {}, [], "No change"),
        (1.2e-3, 0, {"device": "NVIDIA L4"}, [], "times not compared"),
        (1.2e-3, 0, {"copy_rate": 8e11}, [], "No change"),
        (0.5e-3, 0, {}, [], "1 ms to 500 us (-50%)"),
        (0, 0, {}, [], "no longer timed"),
    ],
)
def test_diff_compares_times_beyond_their_noise(report, command, seconds, spread, changes, options, word):
    def timed(name, seconds, spread, copy_rate=1e12, **changes):
        return report(name, ["s/cuda/g/n=1"], timing=Timing(seconds, spread, 1e6, copy_rate), **changes)

    outcome = command(
        "kernelgate", "diff", timed("a.xml", 1e-3, 0.01), timed("b.xml", seconds, spread, **changes), *options
    )
    assert word in outcome.output
    assert outcome.status == ("slower" in word)
