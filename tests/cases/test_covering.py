"""`generate: auto` holds as many cases as it takes to cover a domain."""

import hashlib
import itertools

import hypothesis
import pytest
import torch
from hypothesis import strategies as st

from kernelgate.cases.expansion import expand
from kernelgate.cases.selection import Selection
from kernelgate.engine.data.fills import fill
from kernelgate.model.errors import SpecError
from kernelgate.spec import loading, lookup, variations

AUTO = {"sweep": {"generate": "auto"}}
TENSOR = {"shape": ["rows", "n"], "dtype": "dtype"}
AXES = {"rows": {"range": [0, 5000]}, "n": {"range": [1, 20000]}, "dtype": ["bfloat16", "float32"]}


@pytest.fixture
def covered(spec):
    def covered(axes=AXES, where="rows * n < 2**22", domain=None, **keys):
        tensors = {"inputs": {"x": TENSOR}, "outputs": {"y": TENSOR}, "grids": AUTO}
        path = spec("any:any", domain={"axes": axes, "where": where, **(domain or {})}, **tensors | keys)
        return expand(loading.load(path))

    return covered


def plain(cases):
    return [case.axes for case in cases if not variations.varied(case.axes) and not case.plan().features]


def octaves(sizes):
    return {size.bit_length() for size in sizes}


def test_each_dtype_has_an_aligned_and_a_ragged_size_in_every_octave(covered):
    cases = plain(covered())
    for dtype, (axis, other) in itertools.product(AXES["dtype"], [("rows", "n"), ("n", "rows")]):
        sizes = {axes[axis] for axes in cases if axes["dtype"] == dtype and axes[other] >= 3}
        high = AXES[axis]["range"][1]
        assert {2**bits for bits in range(high.bit_length())} <= sizes
        assert octaves(size for size in sizes if size % 2) == set(range(1, high.bit_length() + 1))


def test_the_ends_are_reached_and_each_pair_is_large_together(covered):
    cases = plain(covered())
    assert {0, 5000} <= {axes["rows"] for axes in cases} and {1, 20000} <= {axes["n"] for axes in cases}
    assert max(min(axes["rows"], axes["n"]) for axes in cases) > 1500


@hypothesis.settings(max_examples=12, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])
@hypothesis.given(st.integers(1, 40), st.sampled_from([1, 2, 8, 24, 64]), st.integers(1, 3000))
def test_any_range_is_covered_and_never_left(covered, first, step, count):
    values = range(first * step, (first + count) * step + 1, step)
    axes = {"rows": [3], "n": {"range": [values[0], values[-1]], "step": step}, "dtype": ["float32"]}
    cases = covered(axes, "true")
    assert all(case.axes["n"] in values for case in cases)
    assert octaves(axes["n"] for axes in plain(cases)) == octaves(values)


def test_octaves_are_covered_without_features_or_permitted_refusals(covered):
    axes = AXES | {"biased": [True, False], "batch": [2, 1]}
    inputs = {"x": TENSOR, "bias": TENSOR | {"when": "biased"}}
    refusal = {"may_reject": {"match": ".", "when": "batch > 1 or n > 4096"}}
    cases = covered(axes, domain=refusal, inputs=inputs, features={"bias": "biased"})
    promised = [axes for axes in plain(cases) if axes["batch"] == 1 and axes["n"] <= 4096]
    assert octaves(axes["rows"] for axes in promised) == set(range(14))
    assert {(case.axes["biased"], case.axes["batch"]) for case in cases} == set(
        itertools.product([True, False], [1, 2])
    )


def test_an_implementations_where_does_not_thin_its_cases(covered):
    cases = plain(covered(implementation={"where": "n % 96 == 0 and rows > 0"}))
    assert all(axes["n"] % 96 == 0 for axes in cases)
    assert octaves(axes["n"] for axes in cases) == set(range(7, 16))
    assert octaves(axes["rows"] for axes in cases) == set(range(1, 14))


def test_a_where_may_leave_a_range_only_a_few_small_sizes(covered):
    cases = covered(implementation={"where": "rows < 5"})
    assert {case.axes["rows"] for case in cases} == set(range(5))
    assert any(case.axes.get("x.values") == "mixed" for case in cases)


def test_a_condition_that_ties_two_ranges_is_met_in_every_octave(covered):
    cases = plain(covered(where="rows <= n and rows * n < 2**22"))
    assert octaves(axes["rows"] for axes in cases) >= set(range(12))


def test_every_layout_and_kind_of_values_comes_on_top(covered):
    found = {item for case in covered() for item in variations.varied(case.axes).items()}
    layouts = set(variations.LAYOUTS) - {"dense", "other_width"}
    assert found >= {("x.layout", kind) for kind in layouts} | {("x.values", kind) for kind in variations.VALUES[1:]}
    assert ("y.layout", "far") in found and ("y.layout", "broadcast") not in found


def test_a_domains_own_kinds_are_kept_to(covered):
    cases = covered(domain={"layouts": ["sliced"], "values": ["normal", "low"]})
    assert {kind for case in cases for kind in variations.varied(case.axes).values()} == {"sliced", "low"}
    assert all("sliced" in case.axes.values() for case in cases)


def test_a_domain_with_no_grids_means_auto_but_not_to_a_spec_that_extends_it(covered, write):
    assert [case.id for case in covered(grids={})] == [case.id for case in covered()]
    covered(grids={})
    own = "{version: 1, extends: double.yaml, grids: {own: {axes: {rows: [1], n: [1], dtype: [float32]}}}}"
    assert len(expand(loading.load(write("child.yaml", own)))) == 1


def test_a_domain_with_no_case_is_a_mistake(covered):
    with pytest.raises(SpecError, match="no case for 'sweep' meets `where`"):
        covered(where="rows * n == 7919 * 7919")


def test_the_cases_never_change(covered):
    """Users keep their ids in reports and waivers."""
    identifiers = "\n".join(case.id for case in covered())
    assert hashlib.sha256(identifiers.encode()).hexdigest()[:16] == "097f6a12c635aab1"


def test_listed_values_meet_layouts_mixed_data_and_long_sizes(covered):
    axes = AXES | {"biased": [False, True]}
    cases = covered(axes, inputs={"x": TENSOR, "bias": TENSOR | {"when": "biased"}}, features={"bias": "biased"})
    biased = [case.axes for case in cases if case.axes["biased"]]
    assert {axes.get("x.layout") for axes in biased} >= {
        "offset",
        "sliced",
        "transposed",
        "strided",
        "broadcast",
        "far",
    }
    assert max(min(axes["rows"], axes["n"]) for axes in biased) > 1000 and max(axes["n"] for axes in biased) == 20000
    for mixture in variations.MIXTURES:
        sizes = [case.axes["n"] for case in cases if case.axes.get("x.values") == mixture]
        assert octaves(sizes) >= set(range(5, 16))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_mixture_has_a_row_of_each_of_the_domains_kinds(covered, dtype):
    def rows(mixture, kinds):
        grids = {"own": {"axes": {"rows, n, dtype, x.values": [[10, 400, dtype, mixture]]}}}
        [case] = covered(domain={"values": kinds}, grids=grids)
        return fill(case.plan().inputs["x"], 0, torch.device("cpu")).float()

    x = rows("mixed", list(variations.VALUES))
    assert x.isfinite().all() and (x.amin(1) > 90).any() and (x.amax(1) < -100).any() and (x == 0).all(1).any()
    assert (x.abs().amax(1) > 2000).any() and ((x.std(1) < 1e-3) & (x.std(1) > 0)).any()
    assert rows("mixed", ["normal", "tiny", "tied"]).abs().max() < 9
    x = rows("mixed_nonfinite", list(variations.VALUES))
    assert all(found.any() for found in (x.isnan(), x == torch.inf, x[:, 0] == -torch.inf, x.isfinite().all(1)))
    assert not rows("mixed_nonfinite", ["normal", "masked"]).isnan().any()


@pytest.mark.parametrize(
    ("pattern", "swept"),
    [("torch_softmax/cpu/data/*", {"cpu"}), ("torch_soft*,n=1,*", {"cpu", "cuda"}), ("another_spec/cpu/*", set())],
)
def test_no_sweep_is_generated_for_a_kernel_that_no_pattern_could_select(pattern, swept):
    cases = Selection([pattern]).cases_of(loading.load(lookup.BUNDLED.parent / "adapters/torch/torch_softmax.yaml"))
    assert {case.implementation for case in cases if case.grid == "sweep"} == swept
    assert {case.implementation for case in cases} == {"cpu", "cuda"}
