import pytest

SIZES = {"main": {"axes": {"rows, n": [[6, 37], [1, 1], [512, 1024]]}}}
ODD_THEN_EVEN = {"main": {"axes": {"rows": [6], "n": [37, 38]}}}


@pytest.mark.parametrize("kernel", ["streams.py:current_stream", "streams.py:forks_and_joins", "streams.py:fills"])
def test_a_right_kernel_passes_stream_and_graph(spec, judge_all, passed, device, kernel):
    for verdict in judge_all(spec(kernel, device, grids=SIZES)):
        assert passed(verdict)
        assert {"stream", "graph"} <= set(verdict.checks)
        assert verdict.evidence == "hardware"


def test_an_in_place_kernel_is_replayed_on_restored_inputs(judge, passed, device):
    assert passed(judge("streams.py:in_place", device, outputs={"x": {"tolerance": "exact"}}))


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
def test_a_stream_fault_fails_its_checks_and_no_other(spec, judge_all, device, kernel, checks):
    verdicts = judge_all(spec(f"streams.py:{kernel}", device, grids=SIZES))
    assert [set(verdict.failures) for verdict in verdicts] == [checks] * 3, verdicts


def test_a_skipped_check_is_not_run(judge, passed, device):
    verdict = judge("streams.py:syncs_with_host", device, implementation={"skip_checks": {"graph": "it syncs"}})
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


@pytest.mark.gpu
def test_damage_done_only_in_the_call_before_capture_is_reported(judge):
    code = """
        def kernel(x):
            y = x * 2
            if torch.cuda.current_stream() != torch.cuda.default_stream():
                x.add_(1)
            return y
    """
    verdict = judge(code=code, device="cuda", implementation={"skip_checks": {"stream": "not today"}})
    assert list(verdict.failures) == ["inputs"]
