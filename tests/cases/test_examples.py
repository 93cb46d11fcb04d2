import json

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.errors import SpecError
from kernelgate.spec import loading

OPS = """
    import torch
    def arguments(): return [torch.rand(4, 6), 2.0]
    def oracle(x, scale): return x.relu() * scale
    def ignores_scale(x, scale): return x.relu() * 2
    def only_positive(x, scale):
        assert (x >= 0).all(), "x must be positive"
        return x * scale
    def destroys(x, scale): return x.relu_().mul_(scale).clone()
"""


@pytest.fixture
def example(write):
    write("ops.py", OPS)

    def example(call="oracle", axes=None, examples=None, implementation=None, **keys):
        document = {
            "version": 1,
            "oracle": "ops.py:oracle",
            "examples": {"from": "ops.py:arguments"} | (examples or {}),
            "implementations": {"mine": {"call": f"ops.py:{call}", "device": "cpu"} | (implementation or {})},
            "grids": {"main": {"axes": {"n": [9]} | (axes or {})}},
            "inputs": {"x": {"shape": [4, "n"], "dtype": "float32"}},
        }
        return write("example.yaml", json.dumps(document | keys))

    return example


def test_an_axis_takes_the_place_of_an_argument(example, judge_all):
    usual, other = judge_all(example("ignores_scale", {"scale": [2.0, 3.0]}))
    assert (usual.failed_checks, usual.judged["output"].elements, other.failed_checks) == ([], 36, ["accuracy"])
    [misspelt] = judge_all(example(axes={"scales": [3.0]}))
    assert misspelt.bad_spec and "scale" in misspelt.error


def test_listed_values_may_not_be_refused(example, judge_all):
    assert [
        verdict.failed_checks for verdict in judge_all(example("only_positive", {"x.values": ["normal", "tied"]}))
    ] == [[], ["run"]]


def test_a_kernel_may_be_allowed_to_destroy_an_argument(example, judge_all, passed):
    assert judge_all(example("destroys"))[0].failed_checks == ["inputs"]
    assert passed(judge_all(example("destroys", examples={"may_overwrite": ["x"]}))[0])


def test_generated_cases_leave_kept_values_alone(example):
    def ids(**examples):
        keys = {"domain": {"axes": {"n": {"range": [1, 9]}}}, "grids": {"sweep": {"generate": 30}}}
        return " ".join(case.id for case in expand(loading.load(example(examples=examples, **keys))))

    assert "x.values" in ids() and "x.values" not in ids(keep=["x"])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"outputs": {"y": {"tolerance": "exact"}}}, "the oracle tells the outputs"),
        ({"implementation": {"kwargs": {"scale": 1}}}, "'kwargs' does not apply"),
        ({"examples": {"keep": ["z"]}}, "unknown input 'z'"),
        ({"examples": {"recorded": "calls"}}, "goes with neither"),
        ({"axes": {"parameters": ["other"]}}, "initial or moved"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(example, keys, words):
    with pytest.raises(SpecError, match=words):
        expand(loading.load(example(**keys)))
