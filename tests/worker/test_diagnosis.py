"""Finding the memory that a result depends on is quick the second time, and has a time limit."""

import pytest

# Adds the element before x, and from the third case on also what its own buffer held.
KERNEL = """
    from kernelgate.engine.calls import diagnose
    diagnose._MOST_SECONDS = {seconds}

    def kernel(x, a, b, c):
        print("call")
        before = torch.frombuffer((__import__("ctypes").c_float * 1).from_address(x.data_ptr() - 4), dtype=x.dtype)
        return x * 2 + before + (torch.empty_like(x) if len(x) == 3 else 0)
"""


@pytest.fixture
def verdicts(spec, judge_all):
    def verdicts(seconds):
        inputs = {name: {"shape": ["rows", "n"], "dtype": "float32"} for name in "xabc"}
        grids = {"g": {"axes": {"rows": [1, 2, 3], "n": [8]}}}
        return judge_all(spec(code=KERNEL.format(seconds=seconds), inputs=inputs, grids=grids))

    return verdicts


def test_the_same_fault_takes_fewer_calls_and_another_is_still_found(verdicts):
    first, second, third = verdicts(seconds=60)
    assert first.failures["bounds"].splitlines()[0] == second.failures["bounds"].splitlines()[0]
    assert second.printed.count("call") < first.printed.count("call")
    assert {"bounds", "unwritten"} <= third.failures.keys() and "unwritten" not in second.failures


def test_once_the_time_is_up_the_check_is_still_the_right_one(verdicts):
    first, _, third = verdicts(seconds=-1)
    assert ", or " in first.failures["bounds"] and "repeat" not in first.failures
    assert {"bounds", "unwritten"} <= third.failures.keys()
