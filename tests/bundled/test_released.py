"""The cases that stand for the faults in released kernels."""

import pytest
from benchmarks.released.__main__ import HERE, SHOWN, faults, outcome, spec_of

from kernelgate.cases.expansion import explored_case, product
from kernelgate.spec import loading, lookup


@pytest.mark.parametrize("name", faults())
def test_each_fault_names_a_case_of_its_spec(name):
    case = faults()[name]
    [path] = lookup.find(spec_of(case), HERE)
    spec = loading.load(path)
    assert explored_case(spec, case) or case in [listed.id for listed in product(spec, *case.split("/")[1:3])]


@pytest.mark.slow
def test_a_fault_gets_its_script(tmp_path):
    assert outcome(faults()["torch AdamW on a CPU, strides"], tmp_path / "fault") == SHOWN
