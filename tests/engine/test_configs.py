"""Every config of a tuner is judged. On a CPU these run under Triton's interpreter."""

import importlib.util
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.cases.expansion import expand
from kernelgate.cases.neighbours import complete_plan
from kernelgate.engine.tuning.choices import Option, Site, together
from kernelgate.model.configs import Status, having, matches
from kernelgate.model.verdict import Settings
from kernelgate.report.failures import failure
from kernelgate.spec import loading

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

KERNELS = Path(__file__).parents[1] / "kernels"
SMALL, MIDDLE, LARGE = (f"double:BLOCK={block},num_warps=4" for block in (32, 64, 128))
TRAINING = {"inputs": {"x": {"shape": ["rows", "n"], "dtype": "float32", "grad": True}}}
AUTO = {"outputs": {"y": {"shape": ["rows", "n"], "dtype": "float32"}}}


@pytest.fixture
def tuned(judge, device):
    def tuned(name, implementation=(), **keys):
        return judge(f"tuned.py:{name}", device, implementation={"emulate": True, **dict(implementation)}, **keys)

    return tuned


@pytest.mark.parametrize(
    "name",
    [
        *("right", "hooked", "reset", "restored", "warms_up_itself"),
        *("two_kernels", "reads_best_config", "extended", "rewritten", "cached"),
    ],
)
def test_a_right_kernel_passes_under_every_config(tuned, passed, name):
    for _ in range(2):  # the second time, the wrapper has been here before
        verdict = tuned(name)
        assert passed(verdict) and "configs" in verdict.checks
        assert set(verdict.configs.values()) == {Status.PASSED} and len(verdict.configs) >= 3


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("drops_the_tail", "still hold the poison"),
        ("reads_its_output", "elements are wrong"),
        ("through_a_workspace", "elements are wrong"),
        ("outer_heuristic", "still hold the poison"),
        ("wrong_extended", "still hold the poison"),
        ("wrong_rewritten", "still hold the poison"),
        ("wrong_cached", "still hold the poison"),
        ("overruns", "past"),
        ("changes_its_input", "elements changed"),
    ],
)
def test_a_failure_names_its_config_and_those_that_pass(tuned, name, words):
    verdict = tuned(name)
    assert verdict.failures["configs"].startswith(f"with {MIDDLE}, ") and words in verdict.failures["configs"]
    assert verdict.configs == {SMALL: Status.PASSED, MIDDLE: Status.FAILED, LARGE: Status.PASSED}
    assert (verdict.config, verdict.grade()) == ((MIDDLE,), "wrong") and "accuracy" not in verdict.failures
    assert f"configs that pass:\n  {SMALL}\n  {LARGE}" in failure(verdict)


@pytest.mark.parametrize(
    ("name", "failed"),
    [
        ("first_drops_the_tail", SMALL),
        ("fixed_grid", MIDDLE),
        ("wrong_heuristic", LARGE),
        ("one_hook_missing", "add:BLOCK=64,num_warps=4,#2"),
        ("second_is_wrong", MIDDLE),
        ("wrong_after_one_config", MIDDLE),
    ],
)
def test_only_the_wrong_config_is_blamed_and_its_pin_repeats_the_failure(tuned, name, failed):
    verdict = tuned(name)
    assert having(verdict.configs, Status.FAILED) == [failed] and failed in verdict.failures["configs"]
    assert not having(verdict.configs, Status.UNJUDGED)
    assert "accuracy" in tuned(name, settings={"configs": verdict.config}).failures


def test_a_fault_of_every_config_is_not_put_down_to_one(tuned):
    assert list(tuned("always_wrong").failures) == ["accuracy"]
    assert "unwritten" in (failures := tuned("relies_on_the_reset").failures) and "configs" not in failures


def test_configs_that_are_right_only_in_step_fail(tuned):
    verdict = tuned("blocks_must_agree")
    assert "each tuner chooses for itself" in verdict.failures["configs"]
    assert "accuracy" in tuned("blocks_must_agree", settings={"configs": verdict.config}).failures


@pytest.mark.parametrize("name", ["not_reset", "not_restored", "cached_not_restored"])
def test_the_call_that_tunes_is_judged(tuned, name):
    verdict = tuned(name)
    assert list(verdict.failures) == ["configs"] and "`restore_value`" in verdict.failures["configs"]
    assert not verdict.config


def test_a_crash_names_its_config(tuned):
    verdict = tuned("crashes")
    assert MIDDLE in verdict.failures["configs"] and verdict.config == (MIDDLE,)
    assert having(verdict.configs, Status.PASSED) == [SMALL]


def test_a_config_that_only_rounds_more_is_imprecise(tuned, passed):
    verdict = tuned("rounds", **AUTO)
    assert (verdict.grade(), verdict.config) == ("imprecise", (MIDDLE,))
    assert passed(tuned("rounds", {"precision": {"steps": "float16"}}, **AUTO))


@pytest.mark.parametrize(("name", "unfit"), [("has_an_unfit_config", MIDDLE), ("first_is_unfit", SMALL)])
def test_a_config_that_no_tuner_could_pick_is_listed(tuned, passed, name, unfit):
    verdict = tuned(name)
    assert passed(verdict) and having(verdict.configs, Status.NOT_APPLICABLE) == [unfit]
    assert len(having(verdict.configs, Status.PASSED)) == 2


def test_a_kernel_with_no_applicable_config_fails(tuned):
    assert "run" in tuned("none_is_fit").failures


def test_gradients_and_inference_are_judged_under_every_config(tuned, passed):
    verdict = tuned("trains", **TRAINING)
    assert passed(verdict) and len(having(verdict.configs, Status.PASSED)) == 7
    assert f"with {MIDDLE}, x.grad" in tuned("wrong_backward", **TRAINING).failures["configs"]
    assert f"with {MIDDLE} under torch.no_grad()" in tuned("wrong_in_inference", **TRAINING).failures["configs"]


SIZES = {
    "domain": {"domain": {"axes": {"rows": {"range": [1, 64]}, "n": {"range": [37, 37]}}}},
    "grids": {"grids": {"main": {"axes": {"rows, n": [[6, 37], [64, 37]]}}}},
}


@pytest.mark.slow
@pytest.mark.parametrize("sizes", SIZES)
def test_a_pruned_config_is_judged_only_where_its_key_can_bring_it(spec, judge_all, device, passed, sizes):
    def verdict(name, **settings):
        return judge_all(spec(f"tuned.py:{name}", device, None, {"emulate": True}, **SIZES[sizes]), **settings)[0]

    for name in ("pruned", "modelled"):
        assert passed(right := verdict(name)) and right.configs[MIDDLE] is Status.PRUNED
    wrong = verdict("pruned_by_more_than_its_key")
    assert "may choose it at rows=64" in wrong.failures["configs"]
    assert "accuracy" in verdict("pruned_by_more_than_its_key", configs=wrong.config).failures


def test_a_wrapper_that_goes_round_its_tuner_leaves_the_check_inconclusive(tuned):
    verdict = tuned("keeps_its_first_choice")
    assert verdict.not_run["configs"].startswith("inconclusive") and not verdict.failures
    assert having(verdict.configs, Status.UNJUDGED) == [MIDDLE, LARGE]


def test_a_batch_invariant_kernel_may_not_round_by_a_config_that_follows_the_batch(tuned, passed):
    outputs = {"y": {"shape": ["rows", "n"], "dtype": "float32", "tolerance": {"ulp": 4}}}
    assert list(tuned("rounds_by_its_size", {"batch_invariant": "rows"}, outputs=outputs).failures) == ["batch"]
    assert passed(tuned("rounds_alike_at_any_size", {"batch_invariant": "rows"}, outputs=outputs))


def test_a_pin_leaves_the_others_unjudged(tuned, passed):
    verdict = tuned("drops_the_tail", settings={"configs": ("BLOCK=128",)})
    assert passed(verdict) and having(verdict.configs, Status.PASSED) == [LARGE] and "configs" in verdict.not_run
    assert MIDDLE in tuned("right", settings={"configs": ("BLOCK=7",)}).skip


def test_a_long_list_takes_turns_after_the_first_cases(spec, supervisor, device):
    def judged(name, rank, **settings):
        grids = {"main": {"axes": {"rows": [1], "n": list(range(33, 53))}}}
        cases = expand(loading.load(spec(f"tuned.py:{name}", device, None, {"emulate": True}, grids=grids)))
        supervisor.settings = Settings(**settings)
        verdict = supervisor.run(complete_plan(next(case for case in cases if case.rank == rank)))
        assert not verdict.failures and "configs" in verdict.checks and len(verdict.configs) == 24
        return having(verdict.configs, Status.PASSED)

    assert len(judged("many", 11)) == len(judged("many", 12, configs=("all",))) == 24
    some = judged("many", 12)
    assert len(some) <= 3 and {name.partition(",")[0] for name in some} == {"double:BLOCK=128", "double:BLOCK=256"}
    turns = [judged("many_for_each_size", rank) for rank in (12, 12, 13, 14)]
    assert {len(turn) for turn in turns} == {1} and turns[0] == turns[1] and len({turn[0] for turn in turns}) > 1


def test_a_skipped_check_is_reported(tuned, passed):
    verdict = tuned("right", {"skip_checks": {"configs": "slow"}})
    assert passed(verdict) and verdict.not_run["configs"] == "skipped by the spec: slow"


def test_builds_are_paths(spec, judge_all, device):
    grids = {"main": {"axes": {"rows, n": [[1, 37], [1, 39], [1, 48]]}}}
    ragged, alike, aligned = judge_all(spec("tuned.py:right", device, None, {"emulate": True}, grids=grids))
    [pinned, *_] = judge_all(spec("tuned.py:right", device, None, {"emulate": True}, grids=grids), configs=(LARGE,))
    assert ragged.kernels == alike.kernels and len({ragged.kernels, aligned.kernels, pinned.kernels}) == 3
    assert [name.partition("<#")[0] for name in ragged.kernels] == ["double"]


def test_triton_may_be_imported_by_the_first_call(judge):
    code = f"""
        import sys
        def kernel(x):
            sys.path.append({str(KERNELS)!r})
            from tuned import wrong_rewritten
            return wrong_rewritten(x)
    """
    assert judge(code=code, implementation={"emulate": True}).config == (MIDDLE,)


def test_a_tuner_behind_a_graph_break_is_judged(judge):
    code = f"""
        import sys
        sys.path.append({str(KERNELS)!r})
        from tuned import wrong_cached
        compiled = torch.compile(wrong_cached, backend="eager")
        def kernel(x):
            return compiled(x)
    """
    assert judge(code=code, implementation={"emulate": True}).config == (MIDDLE,)


def test_a_kernel_with_no_tuner_has_no_such_check_and_imports_no_triton(judge, passed):
    verdict = judge(code="import sys\ndef kernel(x):\n    assert 'triton' not in sys.modules\n    return x * 2")
    assert passed(verdict) and not verdict.configs and "configs" not in (*verdict.checks, *verdict.not_run)


VARIANTS = """
    from unittest import mock
    class Library:
        pick = staticmethod(lambda ways: ways[0])
    def added(x): return x + x
    def scaled(x): return x * 2
    def squared(x): return x * x
    def right(x): return Library.pick([added, scaled])(x)
    def wrong(x): return Library.pick([added, squared, scaled])(x)
    def patching(choose):
        return mock.patch.object(Library, "pick", lambda ways: choose("double", ways))
    def yielding(choose):
        with patching(choose):
            yield
"""


@pytest.mark.parametrize("tuner", ["patching", "yielding"])
def test_another_tuner_can_join(judge, passed, tuner):
    keys = {"code": VARIANTS, "implementation": {"tuner": f"ops.py:{tuner}"}}
    assert passed(right := judge("ops.py:right", **keys)) and list(right.configs) == ["double:added", "double:scaled"]
    assert judge("ops.py:wrong", **keys).config == ("double:squared",)
    assert passed(judge("ops.py:wrong", code=VARIANTS))


def test_check_judges_every_config_and_leaves_the_process_as_it_was(write, command, device, tmp_path):
    script = f"""
        import sys, pytest, torch, triton, kernelgate
        sys.path.append({str(KERNELS)!r})
        import tuned
        x = torch.randn(6, 37, device={device!r})
        kernels = tuned.right, tuned.rewritten, tuned.cached
        def state():
            kinds = triton.KernelInterface, triton.runtime.Autotuner, tuned.Rewriting, tuned.Entry
            owners = *kinds, triton.knobs.compilation, triton.knobs.autotuning, *(each.tuner for each in kernels)
            return repr([sorted(vars(owner).items()) for owner in owners]), list(sys.meta_path)
        kernelgate.check(torch.neg, torch.neg, (x,))
        before = state()
        for kernel in kernels:
            kernelgate.check(kernel, lambda x: 2 * x, (x,))
        assert state() == before
        for kernel in tuned.drops_the_tail, tuned.not_restored, tuned.wide_only_when_large:
            with pytest.raises(AssertionError, match="wrong: configs failed"):
                kernelgate.check(kernel, lambda x: 2 * x, (x,))
    """
    write("script.py", textwrap.dedent(script))
    variables = {"TRITON_INTERPRET": str(int(device == "cpu")), "TRITON_CACHE_AUTOTUNING": "1", "CHOICES": "choices"}
    outcome = command("script", TRITON_CACHE_DIR=str(tmp_path / "cache"), **variables)
    assert outcome.status == 0, outcome.output
    assert not [*tmp_path.rglob("*.autotune.json"), *tmp_path.glob("choices")]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6))
def test_the_calls_follow_the_longest_list_and_put_each_pair_out_of_step(lengths):
    sites = [Site(None, None, {str(n): Option(n, n) for n in range(length)}) for length in lengths]
    for site in sites:
        site.due = list(site.options)
    calls = [dict.fromkeys(sites, "0") | dict(choice) for choice in [{}, *together(sites)]]
    assert len(calls) <= max(lengths) + 6
    for site in sites:
        assert {call[site] for call in calls} == set(site.options)
        for other in (other for other in sites if other is not site):
            assert any((call[site], call[other]) == ("0", other.due[-1]) for call in calls)


def test_a_pin_may_leave_out_the_kernel_and_some_values():
    assert all(matches(pin, MIDDLE) for pin in (MIDDLE, "BLOCK=64", "double:num_warps=4, BLOCK=64"))
    assert not any(matches(pin, MIDDLE) for pin in ("BLOCK=6", "other:BLOCK=64", "BLOCK=64,num_warps=8", ""))
