"""`tolerance: auto` as a spec says it, and as a run reports it."""

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.errors import SpecError
from kernelgate.spec import loading

NORM = """
    def formula(x, residual, weight):
        h = x + residual
        return h * (h.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight, h
    def oracle(x, residual, weight):
        return formula(x.double(), residual.double(), weight.double())
    def right(x, residual, weight):
        return [t.to(x.dtype) for t in formula(x.float(), residual.float(), weight.float())]
    def truncates(x, residual, weight):
        wide = formula(x.float(), residual.float(), weight.float())
        return [(t.view(torch.int32) & -65536).view(torch.float32).to(x.dtype) for t in wide]
"""


def output(dtype="float32", **keys):
    return {"shape": ["rows", "n"], "dtype": dtype, **keys}


def norm_keys(**tolerance):
    tensor = output("bfloat16")
    return {
        "code": NORM,
        "oracle": "ops.py:oracle",
        "grids": {"main": {"axes": {"rows, n": [[7, 1000]]}}},
        "inputs": {"x": tensor, "residual": tensor, "weight": tensor | {"shape": ["n"]}},
        "outputs": {"y": tensor | tolerance, "h": tensor | tolerance},
    }


@pytest.mark.parametrize("tolerance", [{}, {"tolerance": "auto"}, {"tolerance": {"auto": {"steps": "bfloat16"}}}])
def test_a_fused_norm_that_truncates_fails(judge, passed, device, tolerance):
    assert passed(judge("ops.py:right", device, **norm_keys(**tolerance)))
    verdict = judge("ops.py:truncates", device, **norm_keys(**tolerance))
    assert list(verdict.failures) == ["accuracy"] and "as from truncation" in verdict.failures["accuracy"]


def test_the_report_has_the_relative_error_and_the_lean(spec, run):
    [case] = run(spec("ops.py:truncates", **norm_keys(tolerance={"atol": 1e-2, "rtol": 1e-2}))).cases
    assert case["result"] == "passed"
    assert 2e-3 < float(case["output.y.relative_l2"]) < 6e-3
    assert -4e-3 < float(case["output.y.mean_signed_error"]) < -1e-3


def tolerance_of(spec, **keys):
    grids = {"main": {"axes": {"rows, n, dtype": [[2, 3, "float16"]]}}}
    return (
        expand(loading.load(spec("values.py:returns", grids=grids, outputs={"y": output(**keys)})))[0]
        .plan()
        .outputs["y"]
        .tolerance
    )


def test_the_default_is_auto_for_floats_and_exact_for_integers(spec):
    assert tolerance_of(spec) == tolerance_of(spec, tolerance={"auto": None}) == {"auto": {}}
    assert tolerance_of(spec, dtype="int8") == {"exact": 1}


def test_each_key_is_an_expression(spec):
    keys = {"steps": "dtype", "operands": "tf32 if n > 2 else fp32", "sums": 14, "functions": "null if n else 9"}
    wanted = {"steps": "float16", "operands": "tf32", "sums": 14}
    assert tolerance_of(spec, tolerance={"auto": keys, "cosine": 0.9}) == {"auto": wanted, "cosine": 0.9}


@pytest.mark.parametrize(
    ("tolerance", "words"),
    [
        ({"auto": {"step": "dtype"}}, "did you mean 'steps'"),
        ({"auto": {"steps": "int8"}}, "expected a float dtype, tf32, or a number"),
        ({"auto": {"sums": 1e-3}}, "expected a float dtype"),
        ({"auto": {"steps": "chain"}}, "`sums` may also be chain"),
        ({"auto": {"sums": 64}}, "from 2 to 53"),
        ({"auto": {"sums": None}}, "needs a dtype"),
        ({"auto": {"sums": "bflaot16"}}, "did you mean 'bfloat16'"),
        ({"auto": "bfloat16"}, "as in {auto: {steps: bfloat16}}"),
        ({"auto": 1e-3}, "as in {auto: {steps: bfloat16}}"),
        ({"auto": True, "steps": "dtype"}, "belongs under `auto`"),
        ({"auto": False}, "every rule is switched off"),
    ],
)
def test_a_mistake_is_named_with_its_line(spec, tolerance, words):
    with pytest.raises(SpecError, match=r"double.yaml:\d+: ") as raised:
        tolerance_of(spec, tolerance=tolerance)
    assert words in str(raised.value)


def test_a_long_sum_is_careful_unless_it_is_declared_a_chain(judge, passed):
    code = """
        def oracle(x): return x.square().mean()
        def loses_some(x): return x[: -len(x) // 1000].square().sum() / len(x)
        def chain(x): return torch.tensor(x.square().numpy().cumsum()[-1]) / len(x)
    """
    keys = {"code": code, "oracle": "ops.py:oracle", "grids": {"main": {"axes": {"n": [2**20]}}}}
    keys |= {
        "inputs": {"x": output(fill={"constant": 0.37}) | {"shape": ["n"]}},
        "outputs": {"y": output() | {"shape": []}},
    }
    assert passed(judge("ops.py:oracle", **keys))
    assert "`sums: chain`" in judge("ops.py:chain", **keys).failures["accuracy"]
    assert passed(judge("ops.py:chain", implementation={"precision": {"sums": "chain"}}, **keys))
    assert "accuracy" in judge("ops.py:loses_some", **keys).failures


def test_it_stands_beside_other_rules_and_all_must_hold(judge, passed):
    code = """
        def oracle(x): return (x * 3).to(torch.float8_e4m3fn).float() / 3
        def kernel(x): return x.clone()
    """
    keys = {"code": code, "oracle": "ops.py:oracle"}
    assert passed(judge(outputs={"y": output(tolerance={"auto": True, "cosine": 0.99})}, **keys))
    verdict = judge(outputs={"y": output(tolerance={"auto": True, "rtol": 1e-4})}, **keys)
    assert "(the rule rtol: 0.0001)" in verdict.failures["accuracy"]


def test_another_output_is_still_judged_by_the_oracle_as_written(judge, passed):
    code = "def kernel(x): return x * 1.1 * 1.3, x * 1.1 * 1.3"
    outputs = {"y": output(), "z": output(tolerance="exact")}
    assert passed(judge(code=code, oracle="ops.py:kernel", outputs=outputs))


@pytest.mark.parametrize("answer", ["kernelgate.MulAdd(x, 1.1, 2.0)", "kernelgate.Bounded(x * 1.1 + 2, 1e9)"])
def test_an_answer_for_another_rule_serves_auto_too(judge, passed, answer):
    code = f"def oracle(x): return {answer}\ndef kernel(x): return x * 1.1 + 2\ndef wrong(x): return x * 1.1001 + 2"
    keys = {"code": code, "oracle": "ops.py:oracle", "outputs": {"y": output()}}
    assert passed(judge(**keys)) and "accuracy" in judge("ops.py:wrong", **keys).failures


def test_ignored_regions_and_outputs_in_place(judge, passed):
    code = """
        def oracle(x): return x.double() * 1.1
        def kernel(x): x[:, :30] *= 1.1; x[:, 30:] = 1e9
        def wrong(x): x[:, :29] *= 1.1
    """
    keys = {"code": code, "oracle": "ops.py:oracle", "outputs": {"x": {"ignore": "[:, 30:]"}}}
    verdict = judge(**keys)
    assert passed(verdict) and verdict.judged["x"].elements == 6 * 30
    assert "6 of 180 elements are wrong" in judge("ops.py:wrong", **keys).failures["accuracy"]


def test_a_derived_output(judge, passed):
    code = """
        def oracle(x): return x.softmax(-1).flip(-1)
        def kernel(x): return x.exp() / x.exp().sum(-1, keepdim=True)
        def wrong(x): return x.softmax(-1).half().float()
        def in_order(y): return y.sort().values
    """
    outputs = {"y": output(tolerance="none"), "sorted": {"from": "ops.py:in_order"}}
    keys = {"code": code, "oracle": "ops.py:oracle", "outputs": outputs}
    assert passed(judge(**keys)) and "sorted: " in judge("ops.py:wrong", **keys).failures["accuracy"]


def test_every_call_of_a_kernel_whose_bits_vary_is_judged(judge, passed, streaming):
    code = """
        import itertools
        calls = itertools.count()
        def oracle(x): return x.cumsum(1)
        def kernel(x): return x.cumsum(1) * (1 + next(calls) % 2 * 1e-7)
        def wrong(x): return x.cumsum(1) * (1 + (next(calls) % 99 > 1) * 1e-3)
    """
    keys = {"code": code, "oracle": "ops.py:oracle", "outputs": {"y": output()}}
    keys["implementation"] = {"deterministic": False}
    assert passed(judge("ops.py:kernel", streaming, **keys))
    assert "repeat" in judge("ops.py:wrong", streaming, **keys).failures


@pytest.mark.parametrize("settings", [{}, {"dry_run": True}])
@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("x.numpy() * 2", "`auto` cannot follow the oracle: it passes a float tensor to numpy"),
        ("(x * 2 + 1e9) - 1e9", "y is too ill-conditioned"),
        ("1 // 0", "raised ZeroDivisionError"),
        ("kernelgate.OneOf(x * 2, x)", "the rule `one_of` fits"),
    ],
)
def test_what_cannot_be_judged_is_an_error_and_no_failure(judge, formula, words, settings):
    code = f"def oracle(x): return {formula}"
    verdict = judge("values.py:returns", code=code, oracle="ops.py:oracle", outputs={"y": output()}, settings=settings)
    assert words in verdict.error and not verdict.failures
    assert ("cannot follow" in verdict.error) == ("numpy" in formula or "OneOf" in formula)
