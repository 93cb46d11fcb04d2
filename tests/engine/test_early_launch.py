"""Kernels that may start before the launch ahead of them has ended, and must wait for it themselves."""

import functools
from pathlib import Path

import pytest
import torch

import kernelgate
from kernelgate.by_path import import_file

CODE = Path(__file__).parents[1] / "kernels" / "early.py"
X = {"shape": ["rows", "n"], "dtype": "float32"}
QUICK = {"skip_checks": dict.fromkeys(["overlap", "leak"], "to save time")}


@pytest.fixture
def product(judge, streaming):
    def product(early, call="product", w=X, **implementation):
        verdict = judge(
            f"early.py:{call}",
            streaming,
            oracle=f"{CODE}:oracle",
            implementation=QUICK | implementation | ({"min_capability": 9.0} if streaming == "cuda" else {}),
            grids={"g": {"axes": {"rows, n": [[6, 37]], "early": [early]}}},
            inputs={"x": X, "w": w},
        )
        if verdict.skip:
            pytest.skip(verdict.skip)
        return verdict

    return product


@pytest.mark.parametrize(("early", "named"), [("x", "x"), ("w", "w"), ("xw", "x and w"), ("y", "y")])
def test_a_tensor_that_is_touched_before_the_wait_is_named(product, early, named):
    failures = product(early).failures
    assert list(failures) == ["stream"]
    assert f"it touches {named} before the launch ahead" in failures["stream"]
    assert "`constant: true`" in failures["stream"]


def test_a_kernel_that_waits_first_passes(product, passed):
    assert passed(verdict := product("")) and "stream" in verdict.checks


def test_only_a_constant_input_may_be_read_before_the_wait(product, passed):
    assert passed(verdict := product("w", w=X | {"constant": True})) and "stream" in verdict.checks
    assert "it touches x before" in product("xw", w=X | {"constant": True}).failures["stream"]


@pytest.mark.parametrize("is_constant", [False, True])
def test_what_is_computed_from_constant_inputs_is_constant(product, is_constant):
    prepared = {"halves": {"from": f"{CODE}:halved"}}
    verdict = product("w", "product_with_halves", X | {"constant": is_constant}, inputs=prepared)
    assert list(verdict.failures) == ["stream"] * (not is_constant) and "stream" in verdict.checks


@pytest.mark.gpu
def test_with_no_spec_any_argument_but_the_first_may_be_a_weight():
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs compute capability 9.0")
    kernels, (x, w) = import_file(CODE), torch.randn(2, 6, 37, device="cuda")

    def check(early, *args):
        kernelgate.check(functools.partial(kernels.returning, early=early), kernels.oracle, args)

    check("", x, w)
    with pytest.raises(AssertionError, match="it touches x before"):
        check("x", x, w)
    with pytest.warns(match="inconclusive: it touches w before"):
        check("w", x, w)
    check("x", torch.nn.Parameter(x, requires_grad=False), w)
