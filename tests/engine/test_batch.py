"""`batch_invariant`."""

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.errors import SpecError
from kernelgate.spec import loading

X = {"shape": ["rows", "n"], "dtype": "float16"}
PROMISE = {"batch_invariant": "rows"}
NORM = """
    def oracle(x):
        return x * x.square().mean(-1, keepdim=True).rsqrt()

    def kernel(x, split):
        parts = x.float().square().chunk(32 if len(x) < split else 2, 1)
        total = sum(torch.nn.functional.pad(part, (0, 2048 - part.shape[1])) for part in parts)
        while total.shape[1] > 1:
            total = total[:, ::2] + total[:, 1::2]
        return (x / (total / x.shape[1]).sqrt()).to(x.dtype)
"""


@pytest.mark.parametrize(("split", "promise", "failures"), [(256, PROMISE, ["batch"]), (0, PROMISE, []), (256, {}, [])])
def test_an_order_of_addition_that_follows_the_batch(judge, device, split, promise, failures):
    keys = {"grids": {"g": {"axes": {"rows, n": [[400, 4096]], "split": [split]}}}, "inputs": {"x": X}}
    keys |= {"outputs": {"y": X}, "oracle": "ops.py:oracle", "implementation": promise}
    for seed in range(20 if device == "cuda" and failures else 1):
        verdict = judge(device=device, code=NORM, settings={"seed": seed}, **keys)
        assert list(verdict.failures) == failures and ("batch" in verdict.checks) == bool(promise)
    assert "batch" not in verdict.not_run


def test_a_dependence_that_most_data_hides(judge):
    code = "def kernel(x):\n    return x * 2 + (len(x) == 1) * (x > 2.5)\n"
    verdicts = [
        judge(code=code, implementation=PROMISE, grids={"g": {"axes": {"rows, n": [[2, 40]]}}}, settings={"seed": seed})
        for seed in range(5)
    ]
    assert all("batch" in verdict.failures for verdict in verdicts)


def test_a_table_into_a_pool_that_would_be_cut_proves_nothing(judge, passed):
    code = "def kernel(pool, table):\n    return pool[table] * 2\n"
    table = {"shape": ["rows"], "dtype": "int64", "fill": {"uniform": [0, "4 * rows"]}}
    inputs = {"pool": X | {"shape": ["4 * rows", "n"]}, "table": table}
    verdict = judge(code=code, oracle="ops.py:kernel", implementation=PROMISE, inputs=inputs, outputs={"y": X})
    assert passed(verdict) and "pool of pages" in verdict.not_run["batch"]


def test_an_operation_that_mixes_rows_proves_nothing(judge, passed):
    code = "def kernel(x):\n    return x.flip(0)\n"
    verdict = judge(code=code, oracle="ops.py:kernel", implementation=PROMISE)
    assert passed(verdict) and verdict.not_run["batch"].startswith("inconclusive")


def test_a_broadcast_input_is_cut_as_it_is(judge, passed):
    grids = {"g": {"axes": {"rows, n": [[3, 5]], "x.layout": ["broadcast"]}}}
    assert (
        passed(verdict := judge("values.py:returns", implementation=PROMISE, grids=grids)) and "batch" in verdict.checks
    )


def test_a_grids_condition_does_not_limit_the_slices(judge):
    grids = {"g": {"axes": {"rows, n": [[300, 2]]}, "where": "rows > 299"}}
    assert (
        "batch"
        in judge(
            code="def kernel(x):\n    return x * 2 + (len(x) < 256)\n", implementation=PROMISE, grids=grids
        ).failures
    )


def test_computed_inputs_are_cut_and_prepared_ones_are_made_again(judge, passed):
    code = """
        def picks(rows, generator):
            return torch.randint(9, [rows], generator=generator)

        def peak(x):
            return x.max().item()

        def flipped(x):
            return x.flip(0)

        def oracle(x, picks, peak):
            return x.repeat_interleave(2, 0) * peak, picks + 1, x.sum(0)

        def kernel(flipped, picks, peak, rows):
            assert rows == len(picks) and rows % 2 == 0
            return oracle(flipped.flip(0), picks, peak)
    """
    x = X | {"dtype": "float32"}
    verdict = judge(
        code=code,
        oracle="ops.py:oracle",
        implementation=PROMISE | {"inputs": {"flipped": {"from": "ops.py:flipped"}}},
        domain={"axes": {"rows": {"range": [2, 64], "step": 2}, "n": [37]}},
        inputs={"x": x, "picks": {"from": "ops.py:picks"}, "peak": {"from": "ops.py:peak"}},
        outputs={
            "y": x | {"shape": ["2 * rows", "n"]},
            "next": {"shape": ["rows"], "dtype": "int64"},
            "total": x | {"shape": ["n"]},
        },
    )
    assert passed(verdict) and "batch" in verdict.checks


@pytest.mark.parametrize(
    ("implementation", "words"),
    [({"batch_invariant": "row"}, "did you mean 'rows'"), (PROMISE | {"deterministic": False}, "denies")],
)
def test_a_promise_that_cannot_hold_is_an_error(spec, implementation, words):
    with pytest.raises(SpecError, match=words):
        expand(loading.load(spec("values.py:returns", implementation=implementation)))
