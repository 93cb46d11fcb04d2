"""A kernel that reads unset shared memory, on a simulated GPU where other processes wipe it."""

from pathlib import Path

import pytest

CASES = 40
FAKE = Path(__file__).parents[1] / "kernels" / "fake_device.py"
DEVICE = """
    import random, torch
    from pathlib import Path
    from kernelgate.by_path import import_file

    fake = import_file(Path({fake!r}))
    SHARED, dice = torch.zeros(4, dtype=torch.uint8), random.Random(0)
    filled_with = set()

    def fill(byte):
        filled_with.add(byte)
        # While the stream is idle the device may turn to another process, which leaves zeros.
        is_wiped = fake.current_stream().idle and dice.random() < {chance}
        SHARED.fill_(0 if is_wiped else byte)

    device = fake.install()
    device.can_fill_shared_memory, device.fill_shared_memory = True, fill

    def reads_it(x):
        return 2 * x + SHARED.view(torch.float32)

    def masks_it(x):
        return 2 * x + 0 * SHARED.view(torch.float32)

    def takes_its_minimum(x):
        return torch.fmin(2 * x, SHARED.view(torch.float32) + 1e3)

    def crashes_on_it(x):
        assert not any(filled_with)
        return 2 * x

    def adds_in_any_order(x):
        return 2 * x * (1 + 2**-23 * dice.choice([0, 0, 1]))

    def writes_it_first(x):
        y = 2 * x
        return y.add_(SHARED.zero_().view(torch.float32))
"""


@pytest.fixture
def verdicts(spec, judge_all, supervisor, write):
    def verdicts(kernel, chance, cases=CASES, **more_skipped):
        write("device.py", DEVICE.format(fake=str(FAKE), chance=chance))
        skipped = dict.fromkeys(["leak", "overlap"], "they are slow to simulate") | more_skipped
        implementation = {"requires": ["device.py"], "skip_checks": skipped}
        grids = {"g": {"axes": {"rows": list(range(1, cases + 1)), "n": [8]}}}
        supervisor.restart()
        return judge_all(spec(f"device.py:{kernel}", "fake", implementation=implementation, grids=grids))

    yield verdicts
    supervisor.restart()


@pytest.mark.slow
@pytest.mark.parametrize("chance", [0, 0.3, 0.6, 1])
def test_every_case_names_shared_memory_however_often_it_is_wiped(verdicts, chance):
    found = verdicts("reads_it", chance)
    assert ["shared memory held" in verdict.failures.get("repeat", "") for verdict in found] == [True] * CASES
    assert {check for verdict in found for check in verdict.failures} <= {"accuracy", "repeat"}


@pytest.mark.parametrize("kernel", ["masks_it", "takes_its_minimum"])
def test_a_read_that_only_one_poison_exposes(verdicts, kernel):
    found = verdicts(kernel, 1, cases=5)
    assert ["shared memory held" in verdict.failures.get("repeat", "") for verdict in found] == [True] * 5


def test_a_sum_that_varies_by_chance_is_blamed_on_no_poison(spec, write, judge_all, supervisor):
    write("device.py", DEVICE.format(fake=str(FAKE), chance=0))
    keys = {
        "implementation": {"requires": ["device.py"], "skip_checks": dict.fromkeys(["leak", "overlap"], "slow")},
        "grids": {"g": {"axes": {"rows": list(range(1, CASES + 1)), "n": [8]}}},
        "outputs": {"y": {"shape": ["rows", "n"], "dtype": "float32", "tolerance": {"rtol": 1e-5}}},
    }
    supervisor.restart()
    found = judge_all(spec("device.py:adds_in_any_order", "fake", **keys))
    supervisor.restart()
    assert {verdict.grade("repeat") for verdict in found} - {None} == {"limited"}
    assert not any(verdict.has_finding("depends_on_poison") for verdict in found)


def test_a_kernel_that_writes_it_first_passes(verdicts, passed):
    assert [passed(verdict) for verdict in verdicts("writes_it_first", 0.5)] == [True] * CASES


@pytest.mark.parametrize("kernel", ["reads_it", "crashes_on_it"])
def test_a_spec_that_skips_repeat_leaves_shared_memory_alone(verdicts, passed, kernel):
    assert [passed(verdict) for verdict in verdicts(kernel, 0, repeat="not promised")] == [True] * CASES
