import ctypes
import time

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from kernelgate.engine.device.alarms import Alarm
from kernelgate.engine.device.delays import MatmulDelay
from kernelgate.engine.device.devices import device_of

SIZES = {"main": {"axes": {"rows, n": [[6, 37], [1, 1], [512, 1024]]}}}
ODD_THEN_EVEN = {"main": {"axes": {"rows": [6], "n": [37, 38]}}}


@pytest.mark.parametrize("kernel", ["streams.py:current_stream", "streams.py:forks_and_joins", "streams.py:fills"])
def test_a_right_kernel_passes_stream_and_graph(spec, judge_all, passed, streaming, kernel):
    for verdict in judge_all(spec(kernel, streaming, grids=SIZES)):
        assert passed(verdict)
        assert {"stream", "graph"} <= set(verdict.checks)
        assert verdict.evidence == "hardware"


def test_an_in_place_kernel_is_replayed_on_restored_inputs(judge, passed, streaming):
    assert passed(judge("streams.py:in_place", streaming, outputs={"x": {"tolerance": "exact"}}))


@pytest.mark.parametrize(
    ("kernel", "checks"),
    [
        ("default_stream", {"stream", "graph"}),
        ("default_stream_from_slow_wrapper", {"stream", "graph"}),
        ("default_stream_after_waiting", {"stream", "graph"}),
        ("default_stream_then_waits", {"stream", "graph"}),
        ("cached_stream", {"stream", "graph"}),
        ("never_joins", {"stream", "graph"}),
        ("never_waits_for_inputs", {"stream", "graph"}),
        ("syncs_with_host", {"graph"}),
        ("stale_in_graphs", {"graph"}),
        ("right_on_first_replay_only", {"graph"}),
    ],
)
def test_a_stream_fault_fails_its_checks_and_no_other(spec, judge_all, streaming, kernel, checks):
    verdicts = judge_all(spec(f"streams.py:{kernel}", streaming, grids=SIZES))
    assert [set(verdict.failures) for verdict in verdicts] == [checks] * 3, verdicts


def test_a_skipped_check_is_not_run(judge, passed, streaming):
    verdict = judge("streams.py:syncs_with_host", streaming, implementation={"skip_checks": {"graph": "it syncs"}})
    assert passed(verdict)
    assert "graph" not in verdict.checks
    assert "it syncs" in verdict.not_run["graph"]


@pytest.mark.gpu
def test_an_illegal_access_fails_one_case_even_if_its_text_is_permitted(spec, judge_all, passed):
    anything = {"may_reject": {"match": ".*"}}
    bad, good = judge_all(spec("streams.py:illegal_access", "cuda", implementation=anything, grids=ODD_THEN_EVEN))
    assert "illegal" in bad.failures["run"]
    assert passed(good)


@pytest.mark.gpu
def test_a_kernel_that_outstays_its_limit_on_the_device_fails_one_case(spec, judge_all, passed):
    bad, good = judge_all(spec("streams.py:slow_on_device", "cuda", grids=ODD_THEN_EVEN), timeout=2)
    assert "timed out" in bad.failures["run"]
    assert passed(good)


@pytest.mark.gpu
def test_an_older_gpu_skips(judge):
    assert "capability 99.0" in judge("values.py:returns", "cuda", implementation={"min_capability": 99.0}).skip


@pytest.mark.parametrize(
    ("kernel", "skipped", "words"),
    [
        ("spoils_its_input_on_a_side_stream", "graph", "in a call on a side stream"),
        ("spoils_its_input_on_a_side_stream", "stream", "in a call before capture"),
        ("spoils_its_input_in_graphs", "stream", "in a graph's replay"),
    ],
)
def test_damage_is_found_whichever_call_does_it(judge, streaming, kernel, skipped, words):
    verdict = judge(f"streams.py:{kernel}", streaming, implementation={"skip_checks": {skipped: "not today"}})
    assert list(verdict.failures) == ["inputs"]
    assert words in verdict.failures["inputs"]


def test_a_delay_that_never_outlasts_the_call_proves_nothing(judge, passed, streaming):
    verdict = judge("streams.py:waits_for_the_device", streaming)
    assert passed(verdict)
    assert "stream" not in verdict.checks
    assert verdict.not_run["stream"].startswith("inconclusive")


@pytest.mark.parametrize("skipped", [{}, {"stream": "why"}, {"graph": "why"}, {"repeat": "why"}])
def test_a_slow_first_call_on_a_stream_passes_whichever_other_checks_run(judge, passed, streaming, skipped):
    verdict = judge("streams.py:slow_on_a_new_stream", streaming, implementation={"skip_checks": skipped})
    assert passed(verdict)
    assert verdict.not_run.keys() == skipped.keys()


def test_a_kernel_whose_plain_calls_vary_is_not_blamed_for_streams_too(judge, streaming):
    verdict = judge("memory.py:goes_wrong_later", streaming)
    assert list(verdict.failures) == ["repeat"]
    assert verdict.not_run.keys() == {"thread", "stream", "overlap", "graph"}


@pytest.mark.gpu
def test_the_delay_lasts_as_long_as_it_is_asked_to():
    device = device_of("cuda")
    device.delay(0)
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    began.record(), device.delay(0.05), ended.record(), ended.synchronize()
    assert 49 < began.elapsed_time(ended) < 2000  # other tests may share the GPU


@pytest.mark.gpu
def test_the_host_can_end_the_delay_sooner():
    device = device_of("cuda")
    device.delay(0), device.synchronize()
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    began.record(), device.delay(20), ended.record()
    assert device.finish_delay(ended, 0.05)
    ended.synchronize()
    assert 49 < began.elapsed_time(ended) < 5000


def test_the_delay_for_other_devices_lasts_about_as_long():
    delay = MatmulDelay(torch.device("cpu"), lambda: None, size=256)
    with FlopCounterMode(display=False) as counter:
        delay(7.5 * delay.seconds_each)
    assert counter.get_total_flops() == 8 * 2 * 256**3


def test_an_alarm_rings_while_python_is_locked():
    word = np.zeros(1, np.int64)
    alarm = Alarm(word.ctypes.data)
    alarm.set(0.01)
    alarm.cancel()
    ctypes.PyDLL(None).usleep(50_000)
    assert not word[0]
    alarm.set(0.01)
    for _ in range(500):
        if not word[0]:
            ctypes.PyDLL(None).usleep(10_000)  # this keeps the lock
    assert word[0]


@pytest.mark.gpu
@pytest.mark.parametrize(("most", "is_ended"), [(0.05, False), (20, True)])
def test_a_held_stream_goes_on_when_told_or_in_time(most, is_ended):
    device = device_of("cuda")
    began = time.monotonic()
    end = device.start_delay(device.side_stream, most)
    if is_ended:
        time.sleep(0.05)
        assert device.finish_delay(end, 0)
    device.synchronize()
    assert device.delay.alarm and 0.045 < time.monotonic() - began < 10
    assert not device.finish_delay(end, 0)
