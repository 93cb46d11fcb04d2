"""Objects that are made once, `plan` steps, and workspaces that keep their contents."""

from pathlib import Path

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.cases.neighbours import complete_plan
from kernelgate.model.errors import SpecError
from kernelgate.spec import loading

CODE = Path(__file__).parents[1] / "kernels" / "stateful.py"
WORKSPACE = {"shape": [64], "dtype": "int32", "scratch": True}
DECLARED = {"plan": f"{CODE}:plan", "inputs": {"wrapper": {"from": f"{CODE}:Wrapper", "once": True}}}
QUICK = {"skip_checks": dict.fromkeys(["overlap", "leak"], "to save time")}


@pytest.fixture
def segments(spec):
    def segments(device="cpu", fault=None, lens=(3, 40), workspace=None, implementation=DECLARED, call="run"):
        inputs = {"x": {"shape": ["sum(lens)", 8], "dtype": "float32"}, "starts": {"from": f"{CODE}:offsets"}}
        return spec(
            f"stateful.py:{call}",
            device,
            oracle=f"{CODE}:oracle",
            implementation=implementation,
            grids={"g": {"axes": {"lens": [list(lens)], "fault": [fault]}}},
            inputs=inputs | {"workspace": WORKSPACE | ({"persistent": True} if workspace is None else workspace)},
            outputs={"y": {"shape": ["len(lens)", 8], "dtype": "float32"}},
        )

    return segments


def test_a_right_wrapper_is_made_once_and_passes(segments, judge_all, passed):
    [verdict] = judge_all(segments())
    assert passed(verdict) and verdict.printed.count("made") == 1


@pytest.mark.gpu
def test_it_is_planned_outside_captures_and_delays(segments, judge_all, passed):
    for seed in range(2):
        [verdict] = judge_all(segments("cuda"), seed=seed)
        assert passed(verdict) and not verdict.not_run


@pytest.mark.parametrize(
    ("fault", "lens", "words"),
    [
        ("stale", [3, 40], "planned again with the same shapes and lens=[40,3]"),
        ("stale", [8, 8], "lens=[7,9]"),
        ("keeps x", [3, 40], "does it keep an address from an earlier call?"),
        ("consumes", [3, 40], "a second run on one plan is wrong"),
    ],
)
def test_a_wrong_wrapper_fails(segments, judge_all, device, fault, lens, words):
    for seed in range(20 if device == "cuda" else 1):
        [verdict] = judge_all(segments(device, fault, lens, implementation=DECLARED | QUICK), seed=seed)
        assert list(verdict.failures) == ["repeat"] and words in verdict.failures["repeat"]


def test_an_object_may_keep_the_address_of_what_it_was_made_from(judge, passed):
    code = """
        def make(x):
            return lambda: x.mul_(2)

        def kernel(x, wrapper):
            wrapper()
    """
    implementation = {"inputs": {"wrapper": {"from": "ops.py:make", "once": True}}}
    assert passed(judge(code=code, implementation=implementation, outputs={"x": {"tolerance": "exact"}}))


def test_lengths_that_the_spec_never_gave_may_be_refused(segments, judge_all, passed):
    assert passed(judge_all(segments(fault="takes up to 8", lens=[8, 8]))[0])


def test_a_plan_whose_inputs_cannot_change_proves_nothing(segments, judge_all):
    implementation = DECLARED | {"inputs": {"wrapper": {"from": f"{CODE}:planned", "once": True}}}
    [verdict] = judge_all(segments(fault="stale", implementation=implementation))
    assert verdict.not_run["repeat"].startswith("inconclusive: starts keeps its values")


def test_a_plan_in_ordinary_scratch_is_lost_and_the_message_says_so(segments, judge_all):
    [verdict] = judge_all(segments(workspace={}))
    assert "`persistent`" in verdict.failures["repeat"]


@pytest.mark.parametrize("workspace", [{}, {"persistent": True}])
def test_what_a_from_function_writes_in_scratch_stays_there(segments, judge_all, passed, device, workspace):
    implementation = {"inputs": {"wrapper": {"from": f"{CODE}:planned"}}}
    assert passed(judge_all(segments(device, workspace=workspace, implementation=implementation))[0])


@pytest.mark.parametrize(("fault", "failures"), [(None, []), ("never resets", ["repeat"])])
def test_a_persistent_workspace_is_filled_only_once(segments, judge_all, fault, failures):
    workspace = {"persistent": True, "fill": "zeros"}
    [verdict] = judge_all(segments(fault=fault, workspace=workspace, implementation={}, call="counts_on_zeros"))
    assert list(verdict.failures) == failures and not verdict.error


@pytest.mark.parametrize(("lens", "other"), [([1, 2, 3], [2, 3, 1]), ([0, 3, 43], None), ([1, 1], None), ([5], None)])
def test_other_lengths_keep_every_shape(segments, lens, other):
    plan = complete_plan(expand(loading.load(segments(lens=lens)))[0]).neighbours.other_lengths
    assert (plan and plan.values["lens"]) == other


@pytest.mark.parametrize(
    ("workspace", "words"), [({"once": True}, "is `persistent`"), ({"persistent": True, "scratch": False}, "`once`")]
)
def test_a_key_in_the_wrong_place_points_to_the_right_one(segments, workspace, words):
    with pytest.raises(SpecError, match=words):
        expand(loading.load(segments(workspace=workspace)))
