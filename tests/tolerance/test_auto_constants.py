"""The benchmark that bounds `auto`'s constants, and the table that it fills."""

from pathlib import Path

import pytest
from benchmarks.auto.constants import CONSTANTS, bound

TABLE = (Path(__file__).parents[2] / "docs" / "development.md").read_text()


@pytest.mark.parametrize("constant", CONSTANTS, ids=lambda constant: constant.name)
def test_the_table_has_each_constant_with_its_value(constant):
    assert f"| `{constant.name}` | {constant.value:.4g} |" in TABLE


def test_a_constant_is_bounded_on_both_sides_and_then_restored():
    [constant] = [each for each in CONSTANTS if each.name == "meeting"]
    value = constant.value
    lower, upper = (float(bound(constant, side).partition(":")[0]) for side in (True, False))
    assert lower < value == constant.value < upper
