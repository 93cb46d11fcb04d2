"""The axes `TENSOR.layout` and `INPUT.values`."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.cases.expansion import expand
from kernelgate.engine.data.values import transformed
from kernelgate.model.errors import SpecError
from kernelgate.spec import loading, variations
from kernelgate.spec.plans import TensorPlan

LAYOUTS = tuple(kind for kind in variations.LAYOUTS if kind not in ("far", "other_width"))  # see test_offsets.py
VALUES = variations.VALUES
SOFTMAX = """
    def oracle(x):
        return x.double().softmax(-1)

    def right(x):
        return x.float().softmax(-1).to(x.dtype)

    def no_maximum(x):
        return (x.float().exp() / x.float().exp().sum(-1, keepdim=True)).to(x.dtype)
"""


@pytest.fixture
def failing(spec, judge_all):
    """The kinds with which a kernel fails, and those that it refuses."""

    def failing(axis, kinds, *args, **keys):
        grids = {"g": {"axes": {"rows, n": [[12, 40]], axis: list(kinds)}}}
        verdicts = dict(zip(kinds, judge_all(spec(*args, grids=grids, **keys)), strict=True))
        assert not any(verdict.error or verdict.skip for verdict in verdicts.values()), verdicts
        return (
            {kind for kind, verdict in verdicts.items() if verdict.failures},
            {kind for kind, verdict in verdicts.items() if verdict.evidence == "rejected"},
        )

    return failing


@given(
    st.sampled_from(["sliced", "transposed", "strided"]),
    st.lists(st.integers(1, 4), min_size=1, max_size=4).map(tuple),
    st.integers(0, variations.VARIANTS - 1),
)
def test_no_two_elements_share_an_address(layout, shape, variant):
    strides = variations.strides_of(layout, shape, variant)
    indices = list(itertools.product(*map(range, shape)))
    assert len({sum(i * stride for i, stride in zip(index, strides, strict=True)) for index in indices}) == len(indices)


@pytest.mark.parametrize(
    ("line", "wrong", "refused"),
    [
        ("pass", set(), set()),
        ("x = x.as_strided(x.shape, (x.stride(0), 1))", {"transposed", "strided"}, set()),
        ("x = x * (x.data_ptr() % 16 == 0)", {"offset"}, set()),
        ("assert x.is_contiguous()", set(), {"sliced", "transposed", "strided", "broadcast"}),
        ("1 // x.stride(0)", {"broadcast"}, set()),
        ("x.is_contiguous() or x.zero_().view(-1, 7)", {"sliced", "transposed", "strided", "broadcast"}, None),
    ],
    ids=["right", "ignores a stride", "needs alignment", "refuses", "divides by a stride", "refuses after damage"],
)
def test_a_layout_may_be_refused_but_not_misread(failing, device, line, wrong, refused):
    found = failing("x.layout", LAYOUTS, device=device, code=f"def kernel(x):\n    {line}\n    return x * 2\n")
    assert found[0] == wrong and refused in (None, found[1])


def test_a_slip_in_a_call_is_no_refusal(failing):
    code = "def kernel(x):\n    return x * 2 if x.is_contiguous() else x.to(dtyp=torch.float32) * 2\n"
    assert failing("x.layout", ["dense", "sliced"], code=code)[0] == {"sliced"}


def test_a_broadcast_vector_is_all_ties(failing):
    code = "def oracle(x):\n    return x.topk(3).indices\n\ndef kernel(x):\n    return torch.tensor([9, 2, 5])\n"
    tensors = {"inputs": {"x": {"shape": ["n"], "dtype": "float32"}}, "params": {"_rows": "rows"}}
    tensors["outputs"] = {"i": {"shape": [3], "dtype": "int64"}}
    assert failing("x.layout", ["dense", "broadcast"], code=code, oracle="ops.py:oracle", **tensors)[0] == {"dense"}


def test_a_dense_tensor_may_not_be_refused(failing):
    assert failing("x.layout", ["dense"], "values.py:refuses")[0] == {"dense"}


def test_an_output_buffer_has_layouts_too(failing, device):
    kinds = LAYOUTS[:-1]
    assert failing("y.layout", kinds, "values.py:fills", device) == (set(), set())
    code = "def kernel(x, y):\n    y.as_strided(x.shape, x.stride()).copy_(x * 2)\n"
    assert failing("y.layout", kinds, device=device, code=code)[0] == {"sliced", "transposed", "strided"}


@pytest.mark.parametrize(
    ("axis", "kind", "words"),
    [
        ("y.layout", "broadcast", "broadcast"),
        ("y.values", "large", "input"),
        ("x.value", "large", "values"),
        ("x.values", "huge", "unknown kind of values"),
    ],
)
def test_an_axis_that_cannot_apply_is_an_error(spec, axis, kind, words):
    with pytest.raises(SpecError, match=words):
        [case] = expand(
            loading.load(spec("values.py:fills", grids={"g": {"axes": {"rows, n": [[2, 3]], axis: [kind]}}}))
        )
        case.plan()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_each_kind_of_values_is_what_its_name_says(dtype):
    normal = torch.randn(40, 100, generator=torch.Generator().manual_seed(0))
    plans = [TensorPlan(None, values=kind) for kind in VALUES[1:]]
    x = {plan.values: transformed(plan, normal.clone(), dtype, 1).float() for plan in plans}
    assert all(x[kind].isfinite().all() for kind in x if kind not in ("masked", "nonfinite"))
    assert x["shifted"].mean() > 7 and x["large"].std() > 7 and 0 < x["tiny"].std() < 0.02 and x["same_sign"].min() > 0
    assert (x["clustered"].amax(1) < 0).any() and len(x["tied"].unique()) == 7 and x["outliers"].abs().max() > 30
    assert 0 < (x["zero_rows"] == 0).all(1).sum() < 40 and x["nonfinite"].isnan().any()
    assert dtype.itemsize == 1 or 0 < (x["masked"] == -torch.inf).all(1).sum() < 40


@pytest.mark.parametrize("tolerance", ["auto", {"atol": 1e-3}])
def test_values_expose_a_softmax_with_no_maximum(failing, device, tolerance):
    tensor = {"shape": ["rows", "n"], "dtype": "bfloat16"}
    keys = {"inputs": {"x": tensor}, "outputs": {"y": tensor | {"tolerance": tolerance}}}
    keys |= {"code": SOFTMAX, "oracle": "ops.py:oracle", "device": device}
    assert failing("x.values", VALUES, "ops.py:right", **keys)[0] == set()
    assert failing("x.values", VALUES, "ops.py:no_maximum", **keys)[0] == {"shifted", "large", "outliers"}


def test_on_other_values_an_element_may_meet_a_hand_set_limit_or_auto(failing):
    code = """
        def oracle(x):
            return x.double().sum(1)

        def right(x):
            return x.cumsum(1)[:, -1]

        def narrow(x):
            return x.half().float().sum(1)
    """
    outputs = {"y": {"shape": ["rows"], "dtype": "float32", "tolerance": {"atol": 2e-5}}}
    keys = {"code": code, "oracle": "ops.py:oracle", "outputs": outputs}
    assert failing("x.values", ["normal", "large", "shifted"], "ops.py:right", **keys)[0] == set()
    assert failing("x.values", ["tiny", "shifted"], "ops.py:narrow", **keys)[0] == {"shifted"}


INFINITE_SUMS = """
    def norm(x):
        return x * x.square().mean(-1, keepdim=True).rsqrt()

    def welford(x):
        mean = x.mean(-1, keepdim=True)
        return x * ((x - mean).square().mean(-1, keepdim=True) + mean * mean).rsqrt()

    def spreads_to_other_rows(x):
        return welford(x) + 0 * x.sum().clamp(-1, 1)

    def gives_ones(x):
        return torch.where(x.isinf().any(-1, keepdim=True), 1.0, welford(x))

    def in_numpy(x):
        return torch.from_numpy(norm(x).cpu().numpy())

    def in_two_parts(linear, x):
        high = x.half().float()
        return (linear(high) + linear(x - high)).tanh()

    def product(x):
        return x @ (torch.ones(40, 40, dtype=x.dtype, device=x.device) / 64)

    def scan(x):
        return (x / 64).cumsum(-1)

    def batched(x):
        return x.reshape(3, 4, 40).bmm(torch.ones(3, 40, 40, dtype=x.dtype, device=x.device) / 64).reshape(12, 40)

    def window(x):
        weights = torch.ones(1, 1, 5, dtype=torch.float64, device=x.device) / 8  # which cuDNN cannot take to TF32
        return torch.conv1d(x[:, None].double(), weights, padding=2)[:, 0].to(x.dtype)

    def gate(x):
        return product(x).tanh()

    def split_product(x):
        return in_two_parts(product, x)

    def scan_gate(x):
        return scan(x).tanh()

    def split_scan(x):
        return in_two_parts(scan, x)

    def batched_gate(x):
        return batched(x).tanh()

    def split_batched(x):
        return in_two_parts(batched, x)

    def window_gate(x):
        return window(x).tanh()

    def split_window(x):
        return in_two_parts(window, x)

    def window_spreads_along_the_row(x):
        return split_window(x) + 0 * x.sum(-1, keepdim=True)

    def clamp(x):
        return x.clamp(-1, 1)

    def clamp_by_multiplying(x):
        return x * (x.abs() <= 1) + x.sign() * (x.abs() > 1)

    def softmax(x):
        return x.softmax(-1)

    def softmax_from_first_half(x):
        return (x - x[:, :20].amax(-1, keepdim=True)).softmax(-1)
"""


@pytest.mark.parametrize("tolerance", ["auto", {"atol": 1e-4}])
@pytest.mark.parametrize(
    ("oracle", "kernel", "fails_on"),
    [
        ("norm", "welford", set()),
        ("gate", "split_product", set()),
        ("scan_gate", "split_scan", set()),
        ("batched_gate", "split_batched", set()),
        ("window_gate", "split_window", set()),
        ("window_gate", "window_spreads_along_the_row", {"masked", "nonfinite"}),
        ("norm", "spreads_to_other_rows", {"nonfinite"}),
        ("norm", "gives_ones", {"masked", "nonfinite"}),
        ("clamp", "clamp_by_multiplying", {"masked", "nonfinite"}),
        ("softmax", "softmax_from_first_half", {"masked"}),
    ],
)
def test_only_what_depends_on_an_infinite_sum_may_be_nan(failing, device, tolerance, oracle, kernel, fails_on):
    outputs = {"y": {"shape": ["rows", "n"], "dtype": "float32", "tolerance": tolerance}}
    keys = {"code": INFINITE_SUMS, "oracle": f"ops.py:{oracle}", "outputs": outputs, "device": device}
    assert failing("x.values", ["normal", "masked", "nonfinite"], f"ops.py:{kernel}", **keys)[0] == fails_on


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_such_a_nan_is_excused_in_8_bits_too(failing, device, dtype):
    kernel = f"""
    def kernel(x):
        return (welford(x).abs() + 1).to(torch.{dtype})

    def oracle(x):
        return (norm(x).abs() + 1).to(torch.{dtype})
    """
    outputs = {"y": {"shape": ["rows", "n"], "dtype": dtype, "tolerance": "auto"}}
    keys = {"code": INFINITE_SUMS + kernel, "oracle": "ops.py:oracle", "outputs": outputs, "device": device}
    assert failing("x.values", ["masked", "nonfinite"], **keys)[0] == set()


@pytest.mark.parametrize(("oracle", "tolerance"), [("in_numpy", {"atol": 1e-4}), ("norm", "exact")])
def test_no_nan_is_excused_by_a_sum_that_is_not_seen_or_under_exact(judge, oracle, tolerance):
    outputs = {"y": {"shape": ["rows", "n"], "dtype": "float32", "tolerance": tolerance}}
    grids = {"g": {"axes": {"rows, n, x.values": [[12, 40, "masked"]]}}}
    verdict = judge("ops.py:welford", code=INFINITE_SUMS, oracle=f"ops.py:{oracle}", outputs=outputs, grids=grids)
    assert "got nan" in verdict.failures["accuracy"]
