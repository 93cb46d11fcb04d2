import sys

import ml_dtypes
import numpy as np
import pytest
import torch

from kernelgate import check

X = np.random.default_rng(0).standard_normal((6, 40), np.float32)


def softmax(x, xp=np):
    assert not isinstance(x, torch.Tensor)
    exp = xp.exp(x - x.max(-1, keepdims=True))
    return exp / exp.sum(-1, keepdims=True)


def oracle(x):
    return x.softmax(-1)


@pytest.mark.parametrize("x", [X, X.T, X[::-1], np.broadcast_to(X[0], X.shape)], ids=range(4))
def test_a_numpy_kernel_against_a_torch_oracle(x):
    check(softmax, oracle, (x,))
    with pytest.raises(AssertionError, match=r"^wrong"):
        check(lambda x: softmax(x * 1.001), oracle, (x,))


def test_a_numpy_oracle_needs_a_tolerance_of_its_own():
    check(softmax, softmax, (X,), tolerance={"ulp": 4})
    with pytest.raises(AssertionError, match="`auto` cannot follow the oracle"):
        check(softmax, softmax, (X,))


def test_an_oracle_that_means_another_formula_in_torch_gets_arrays():
    check(lambda x: np.var(x, -1), lambda x: x.var(axis=-1), (X,), tolerance={"ulp": 4})
    with pytest.raises(AssertionError, match=r"^wrong"):
        check(lambda x: np.var(x, -1, ddof=1), lambda x: x.var(axis=-1), (X,), tolerance={"ulp": 4})


def test_a_write_in_place_is_judged_and_the_callers_array_stays():
    x = X.copy()
    check(lambda x: np.multiply(x, 2, out=x), lambda x: x.mul_(2), (x,))
    with pytest.raises(AssertionError, match="inputs"):
        check(lambda x: np.multiply(x, 2, out=x).copy(), lambda x: x * 2, (x,))
    assert (x == X).all()


def test_bfloat16_a_scalar_result_and_vary():
    check(lambda x: x.max(), torch.max, (X.astype(ml_dtypes.bfloat16),))
    with pytest.raises(AssertionError, match="`vary` found"):
        check(np.copy, torch.relu, (abs(X),), vary=True)


def test_in_a_spec(judge, passed):
    code = """
        import numpy
        def kernel(x, y): numpy.multiply(x, 2, out=y)
        def skips_a_row(x, y): numpy.multiply(x[1:], 2, out=y[1:])
        def only_returns_one(x): return x.numpy() * 2
    """
    assert passed(judge(code=code, implementation={"arrays": "numpy"}))
    assert "unwritten" in judge("ops.py:skips_a_row", implementation={"arrays": "numpy"}).failures
    assert passed(judge("ops.py:only_returns_one"))


@pytest.mark.slow
def test_a_recorded_kernel_gets_arrays_again(write, command, run):
    write(
        "ops.py", "import numpy\ndef relu(x): return x.astype('float32').clip(0, 1)\ndef reference(x): return x.relu()"
    )
    program = "import numpy, ops; x = numpy.ones(4, 'float32'); ops.relu(x); ops.relu(2 * x[1:])"
    command(
        "kernelgate",
        "record",
        "--kernel=ops:relu",
        "--oracle=ops:reference",
        "--output=out",
        sys.executable,
        "-c",
        program,
    )
    assert [case["result"] for case in run("out").cases] == ["passed", "failure"]


@pytest.mark.parametrize("name", ["jax.numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_other_libraries(name):
    xp = pytest.importorskip(name)
    check(lambda x: softmax(x, xp), oracle, (xp.asarray(X),), vary=["layouts", "values"])
    with pytest.raises(AssertionError, match=r"^wrong"):
        check(lambda x: softmax(x * 1.001, xp), oracle, (xp.asarray(X),))
