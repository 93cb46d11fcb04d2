"""`domain`, and grids with `generate`."""

import hashlib
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.cases import domain as domains
from kernelgate.cases.expansion import expand, explored_case
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.model.errors import SpecError
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading, variations
from kernelgate.spec.axes import spelt
from kernelgate.spec.vocabulary import DTYPE_ALIASES

PINNED = Path(__file__).parents[1].joinpath("pinned")
RIGHT = "values.py:returns"
AXES = {"rows": {"range": [0, 65537]}, "n": {"range": [8, 4096], "step": 8}}
DOMAIN = {"axes": AXES, "where": "rows * n < 2**18"}


@pytest.fixture
def generated(spec):
    def generated(count=50, domain=DOMAIN, grid=None, **keys):
        return expand(
            loading.load(spec(RIGHT, domain=domain, grids={"sweep": {"generate": count, **(grid or {})}}, **keys))
        )

    return generated


def test_generated_cases_are_distinct_and_keep_the_domain(generated):
    cases = generated(300)
    assert len({case.id for case in cases}) == 300
    for case in cases:
        rows, n = case.axes["rows"], case.axes["n"]
        assert 0 <= rows <= 65537 and 8 <= n <= 4096 and n % 8 == 0 and rows * n < 2**18


def test_they_hold_corners_tile_edges_and_every_layout_and_kind_of_values(generated):
    axes = [case.axes for case in generated(200, {"axes": AXES})]
    rows = {case["rows"] for case in axes}
    assert {0, 1, 65537} <= rows and {8, 4096} <= {case["n"] for case in axes}
    assert rows & {2**k + 1 for k in range(5, 16)} and rows & {2**k - 1 for k in range(5, 16)}
    assert {case.get("x.layout", "dense") for case in axes} == set(variations.LAYOUTS) - {"far", "other_width"}
    assert {case.get("x.values", "normal") for case in axes} == set(variations.VALUES)


def test_a_larger_count_keeps_the_earlier_cases(generated):
    assert [case.id for case in generated(120)][:37] == [case.id for case in generated(37)]


def test_a_domain_may_limit_layouts_and_values(generated):
    cases = generated(60, DOMAIN | {"layouts": ["dense"], "values": ["normal", "tiny"]})
    assert {tuple(variations.varied(case.axes).items()) for case in cases} == {(), (("x.values", "tiny"),)}


def test_an_input_with_a_fill_keeps_its_values(generated):
    inputs = {"x": {"shape": ["rows", "n"], "dtype": "float32", "fill": {"uniform": [1, 2]}}}
    assert not any("x.values" in variations.varied(case.axes) for case in generated(inputs=inputs))


def test_a_grid_narrows_the_domain(generated):
    cases = generated(20, grid={"axes": {"n": [24]}, "where": "rows > 100"})
    assert all(case.axes["n"] == 24 and case.axes["rows"] > 100 for case in cases)


@pytest.mark.parametrize(
    ("domain", "words"),
    [
        (DOMAIN | {"where": "rows == 7 * n + 3"}, "`where` leaves the domain nearly empty"),
        (DOMAIN | {"where": "rows < 0"}, "it keeps 0 of"),
        (DOMAIN | {"where": "row > 0"}, "rows"),
        ({"axes": {"rows": [1], "n": [2]}, "layouts": ["dense"], "values": ["normal"]}, "gives only 1 case, not 50"),
        ({"axes": AXES | {"rows": {"range": [9, 1]}}}, "9 is above 1"),
        ({"axes": AXES | {"rows": {"range": [0, 1.5]}}}, "whole numbers"),
        ({"axes": AXES | {"rows": {"range": [0, 9], "step": 0}}}, "1 or more"),
        ({"axes": AXES | {"rows": {"range": [0, 9], "steps": 2}}}, "unknown key 'steps'"),
        (DOMAIN | {"layouts": ["contiguous"]}, "unknown layout 'contiguous'"),
        (DOMAIN | {"values": []}, r"write \[normal\]"),
        ({"axes": AXES | {"z.layout": ["sliced"]}}, "'z'"),
        (None, "the spec has none"),
    ],
)
def test_a_mistake_is_named_quickly(generated, domain, words):
    start = time.process_time()
    with pytest.raises(SpecError, match=words):
        generated(domain=domain)
    assert time.process_time() - start < 3


def test_a_range_in_a_grid_points_to_the_domain(spec):
    with pytest.raises(SpecError, match="put a range in `domain`"):
        loading.load(spec(RIGHT, grids={"g": {"axes": AXES}}))


def test_adding_a_domain_changes_no_listed_case(spec):
    [before], [after] = (expand(loading.load(spec(RIGHT, **keys))) for keys in ({}, {"domain": DOMAIN}))
    assert (before.id, fingerprint(before.plan())) == (after.id, fingerprint(after.plan()))


def test_with_no_domain_an_axis_runs_between_its_listed_values(spec):
    cases = expand(loading.load(spec(RIGHT, grids={"g": {"axes": {"rows": [5], "n": [64, 256, 96]}}})))
    [domain] = domains.inferred(cases[0].spec, "impl", [case.plan() for case in cases])
    assert [(axis.low, axis.high, axis.step) for axis in domain.ranges] == [(5, 5, 5), (64, 256, 32)]


def test_any_value_can_be_read_back_from_an_id(spec):
    loaded = loading.load(spec(RIGHT, grids={"g": {"axes": {"rows": [1], "n": [1], "_note": ["a"]}}}))
    text = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), max_size=8)
    # No axis holds these as they are: it has the dtype that an alias stands for, and a float for over 400 digits.
    text = text.filter(lambda word: word not in DTYPE_ALIASES and not word.startswith("torch."))
    scalars = st.none() | st.booleans() | st.integers(1 - 10**400, 10**400 - 1) | st.floats(allow_nan=False) | text

    @settings(max_examples=150)
    @given(scalars | st.lists(scalars, max_size=3))
    def check(value):
        axes = {"rows": 3, "n": 4, "_note": value, "x.layout": "sliced"}
        assert repr(explored_case(loaded, f"double/impl/explored/{spelt(axes)}").axes) == repr(axes)

    check()


def test_an_alias_of_a_dtype_in_an_id_reads_as_it_does_in_a_grid(spec):
    loaded = loading.load(spec(RIGHT, grids={"g": {"axes": {"rows": [1], "n": [1], "_note": ["bf16"]}}}))
    [listed] = expand(loaded)
    explored = explored_case(loaded, "double/impl/explored/rows=1,n=1,_note=bf16")
    assert explored.axes == listed.axes == {"rows": 1, "n": 1, "_note": "bfloat16"}


def test_generated_cases_list_without_torch_and_gate(spec, write, command, run):
    path = spec(RIGHT, domain=DOMAIN, grids={"sweep": {"generate": 12}})
    write("no_torch/torch.py", "raise ImportError")
    listed = command("kernelgate", "list", path, PYTHONPATH=f"no_torch:{Path(loading.__file__).parents[2]}")
    outcome = run(path)
    assert [case["case"] for case in outcome.cases] == listed.output.split() and outcome.status == 0
    write("policy.yaml", "version: 1\nspecs: [double.yaml]\n")
    assert command("kernelgate", "gate", "report.xml", "--policy=policy.yaml").output.startswith("SHIP\n")


def test_the_generator_gives_the_stored_cases(supervisor):
    """Each line has a definition, a hash of the layouts, the digest of the inputs' values, and the id."""
    supervisor.settings, lines = Settings(), []
    for case in expand(loading.load(PINNED / "generated.yaml")):
        plan = case.plan()
        verdict = supervisor.run(plan)
        assert not verdict.failures and not verdict.error, (case.id, verdict)
        layouts = hashlib.sha256(verdict.printed.partition("\n")[0].encode()).hexdigest()[:8]
        lines.append(f"{fingerprint(plan)} {layouts} {verdict.digest} {case.id}")
    assert lines == (PINNED / "generated.txt").read_text().splitlines()
