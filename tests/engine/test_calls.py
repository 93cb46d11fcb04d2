"""How functions get their arguments and deliver their outputs."""

import pytest

X = {"shape": ["rows", "n"], "dtype": "float32"}
Y = X | {"tolerance": "exact"}
OWN = {"oracle": "ops.py:oracle"}


@pytest.mark.parametrize("kernel", ["returns", "fills"])
def test_a_right_kernel_passes(judge, passed, device, kernel):
    verdict = judge(f"values.py:{kernel}", device)
    assert passed(verdict)
    assert (verdict.evidence, verdict.margin) == ("hardware", 0)


def test_a_wrong_value_fails_accuracy_alone(judge, device):
    verdict = judge("values.py:last_column_wrong", device)
    assert list(verdict.failures) == ["accuracy"]
    assert "only the last column (36)" in verdict.failures["accuracy"]


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("None", "returned None"),
        ("(x + x, x)", "2 values"),
        ("{'z': x}", "no 'y'"),
        ("(x + x).numpy().tobytes()", "bytes"),
        ("(x + x).double().numpy()", "dtype float64"),
        ("(x + x).double()", "dtype float64"),
        ("(x + x)[None]", "shape [1, 6, 37]"),
        ("x.to('meta')", "on meta"),
    ],
)
def test_a_result_of_the_wrong_form_fails_accuracy(judge, result, words):
    assert words in judge(code=f"def kernel(x): return {result}").failures["accuracy"]


def test_a_buffer_is_judged_and_not_what_is_returned(judge):
    assert "accuracy" in judge(code="def kernel(x, y): return x + x").failures


def test_outputs_come_returned_in_buffers_and_in_place_at_once(judge, passed, device):
    code = """
        def oracle(x): return {"z": x * 3, "y": x * 2, "x": -x}
        def kernel(x, y):
            y.copy_(x * 2)
            z = x * 3
            x.neg_()
            return z
    """
    assert passed(judge(code=code, device=device, outputs={"x": {"tolerance": "exact"}, "y": Y, "z": Y}, **OWN))


def test_arguments_arrive_as_the_spec_lays_them_out(judge, passed, device):
    code = """
        def oracle(x, absent):
            assert x.is_contiguous() and absent is None
            return x.mul_(2)
        def kernel(x, /, y, absent, *, kind, sizes, other=5):
            assert (x.stride(), x.storage_offset(), x.data_ptr() % 256) == ((1, 9), 3, 12)
            assert y.data_ptr() % 16 == 4 and (absent, kind, sizes, other) == (None, torch.bfloat16, [6, 2], 5)
            y.copy_(x + x)
    """
    inputs = {"x": X | {"strides": [1, "rows + 3"], "offset": 3, "align": 256}, "absent": X | {"when": "n < 0"}}
    keys = {"params": {"kind": "bfloat16", "sizes": ["rows", 2]}, "inputs": inputs, "outputs": {"y": Y | {"offset": 1}}}
    assert passed(judge(code=code, device=device, **keys, **OWN))


@pytest.mark.parametrize("strides", [[0, 1], [1, 1]])
def test_an_input_whose_elements_overlap_is_the_same_to_the_oracle(judge, passed, device, strides):
    assert passed(judge("values.py:returns", device, inputs={"x": X | {"strides": strides}}))


@pytest.mark.parametrize(
    ("call", "implementation"),
    [
        ("torch:mul", {"args": ["x", 2]}),
        ("torch:add", {"args": ["x"], "kwargs": {"other": "x", "out": "y"}}),
        ("torch.ops.aten.mul", {"args": ["x", "n - 35"]}),
        ("torch.ops.aten.add.Tensor", {"kwargs": {"self": "x", "other": "x"}}),
    ],
)
def test_args_and_kwargs_reach_a_foreign_signature(judge, passed, call, implementation):
    assert passed(judge(call, implementation=implementation))


def test_computed_inputs_may_be_views_scalars_containers_and_modules(judge, passed, device):
    code = """
        def left(packed, n): return packed[:, :n]
        def scale(x): return float(x.abs().max())
        def pair(n, generator): return torch.randn(n, generator=generator), 3
        def layer(n, device): return torch.nn.LayerNorm(n, device=device)
        def oracle(x, scale, pair, layer): return layer(x * scale + pair[0] * pair[1])
        def kernel(x, packed, scale, pair, layer):
            assert x.data_ptr() == packed.data_ptr() and x.stride(0) == 74
            return oracle(x, scale, pair, layer)
    """
    inputs = {"packed": {"shape": ["rows", "2 * n"], "dtype": "float32"}, "x": {"from": "ops.py:left"}}
    inputs |= {name: {"from": f"ops.py:{name}"} for name in ("scale", "pair", "layer")}
    assert passed(judge(code=code, device=device, inputs=inputs, **OWN))


def test_a_file_imports_its_siblings_relatively(judge, passed, write):
    write("v1.0/helper.py", "def twice(x): return x + x")
    write("v1.0/deep/mine.py", "from ..helper import twice")
    assert passed(judge("v1.0/deep/mine.py:twice"))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"params": {"esp": 0.1}}, "nothing uses 'esp'; did you mean 'eps'"),
        ({"inputs": {"x": X, "extra": X}}, "nothing uses 'extra'"),
        ({"grids": {"main": {"axes": {"rows, n, idle": [[1, 1, 1]]}}}}, "nothing uses 'idle'"),
        ({"call": "ops.py:needy"}, "asks for 'xs'"),
        ({"call": "ops.py:kernle"}, "did you mean 'kernel'"),
        ({"call": "torch:mul"}, "give `args`"),
        ({"call": "no_such_package.kernels:run"}, "requires"),
    ],
)
def test_a_binding_mistake_is_a_bad_spec(judge, keys, words):
    verdict = judge(code="def kernel(x, eps=0): return x + x\ndef needy(xs): pass", **keys)
    assert verdict.bad_spec
    assert "double.yaml:" in verdict.error
    assert words in verdict.error


def test_a_name_may_be_private_inherited_or_used_by_another_implementation(spec, judge_all, passed, write):
    code = "def kernel(x): return x + x\ndef tiled(x, tile): return x + x"
    both = {name: {"call": f"ops.py:{name}", "device": "cpu"} for name in ("kernel", "tiled")}
    assert all(map(passed, judge_all(spec(code=code, implementations=both, params={"tile": 4, "_idle": 1}))))
    child = "version: 1\nextends: double.yaml\nimplementations: {mine: {call: ops.py:kernel, device: cpu}}"
    assert all(map(passed, judge_all(write("child.yaml", child))))


def test_an_output_that_a_child_spec_removes_keeps_its_position(spec, judge_all, passed, write):
    spec(code="def oracle(x): return x, x * 2\ndef kernel(x): return x + x", outputs={"copy": Y, "y": Y}, **OWN)
    assert all(map(passed, judge_all(write("child.yaml", "version: 1\nextends: double.yaml\noutputs: {copy: null}"))))


def test_an_edit_that_a_function_makes_to_an_earlier_input_stays(judge, passed, device):
    code = "def size(x): return x.abs_()\ndef kernel(size): return size.abs() * 2"
    assert passed(judge(code=code, device=device, inputs={"x": X, "size": {"from": "ops.py:size"}}))


def test_a_kernel_cannot_overwrite_the_oracles_answer(judge):
    code = "B = torch.zeros(6, 37)\ndef oracle(x): return B.copy_(x * 2)\ndef kernel(x): return B.copy_(x * 3)"
    assert "accuracy" in judge(code=code, **OWN).failures


def test_a_mask_that_names_an_output_sees_the_oracles(judge):
    code = "def negative(y): return y <= 0\ndef kernel(x): return x * 9"
    assert "accuracy" in judge(code=code, outputs={"y": Y | {"ignore": {"from": "ops.py:negative"}}}).failures


def test_a_misspelt_name_is_found_though_another_implementation_cannot_be_imported(spec, judge_all):
    both = {"mine": {"call": "ops.py:kernel", "device": "cpu"}, "theirs": {"call": "absent:f", "requires": ["absent"]}}
    path = spec(code="def kernel(x, scale=1): return x + x", implementations=both, params={"tile": 4, "scael": 2})
    assert "nothing uses 'scael'" in judge_all(path)[0].error


TOP = """
    def oracle(x): return x.argmax(1, keepdim=True)
    def last(x): return x.shape[1] - 1 - x.flip(1).argmax(1, keepdim=True)
    def least(x): return x.argmin(1, keepdim=True)
    def outside(x): return oracle(x) + 99
    def chosen(x, index): return x.gather(1, index)
"""


def test_a_derived_output_accepts_ties_and_nothing_else(judge, passed):
    outputs = {
        "index": {"shape": ["rows", 1], "dtype": "int64", "tolerance": "none"},
        "top": {"from": "ops.py:chosen", "tolerance": "exact"},
    }
    keys = {"code": TOP, "outputs": outputs, "inputs": {"x": X | {"dtype": "int8", "fill": {"uniform": [0, 3]}}}} | OWN
    assert passed(judge("ops.py:last", **keys))
    assert "top: 6 of 6" in judge("ops.py:least", **keys).failures["accuracy"]
    assert "out of bounds" in judge("ops.py:outside", **keys).failures["accuracy"]


def test_against_compares_by_value_and_holds_the_oracle_to_the_rule_too(judge, passed):
    code = "def kernel(x): return x + x\ndef half(y): return y.double() / 2\ndef third(y): return y / 3"

    def outputs(function):
        return {"y": Y, "back": {"from": f"ops.py:{function}", "against": "x", "tolerance": "exact"}}

    assert passed(judge(code=code, outputs=outputs("half")))
    assert "the oracle's own outputs" in judge(code=code, outputs=outputs("third")).error


@pytest.mark.parametrize(
    ("kernel", "rule", "outcome"),
    [
        ("refuses", {"match": "must be even", "when": "n % 2"}, ("rejected", [])),
        ("refuses", {"match": "must be even", "when": "n % 2 == 0"}, ("hardware", ["run"])),
        ("refuses", {"match": "must be odd"}, ("hardware", ["run"])),
        ("last_column_wrong", {"match": ".*"}, ("hardware", ["accuracy"])),
    ],
)
def test_only_a_permitted_refusal_is_a_rejection(judge, kernel, rule, outcome):
    verdict = judge(f"values.py:{kernel}", implementation={"may_reject": rule})
    assert (verdict.evidence, list(verdict.failures)) == outcome


def test_a_missing_requirement_skips_but_a_broken_one_fails(judge):
    assert "'no_such_module' is not" in judge("values.py:returns", implementation={"requires": ["no_such_module"]}).skip
    assert "run" in judge("values.py:returns", implementation={"requires": ["asyncio.windows_events"]}).failures


def test_an_absent_device_skips_or_is_emulated(judge, passed):
    assert "no npu device" in judge("values.py:returns", "npu").skip
    verdict = judge("values.py:returns", "npu", implementation={"emulate": "n > 1"})
    assert passed(verdict)
    assert (verdict.evidence, verdict.device) == ("emulated", "cpu")


def test_data_follows_the_seed_and_not_the_other_rows(spec, judge_all):
    def digests(sizes, seed=0):
        path = spec("values.py:returns", grids={"main": {"axes": {"rows": [2], "n": sizes}}})
        return [verdict.digest for verdict in judge_all(path, seed=seed)]

    assert digests([5, 3])[1:] == digests([3]) != digests([3], seed=1)
