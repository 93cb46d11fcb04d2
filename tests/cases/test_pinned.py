"""The bundled suite's ids, definitions and digests, on which users' stored reports depend.

A line of pinned/ changes only with the spec or the oracle that it comes from, never with the engine.
"""

import hashlib
from pathlib import Path

import pytest
import torch

from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading

SPECS = sorted(loading.BUNDLED.glob("*.yaml"))
WITH_KERNELS = [path for path in SPECS if loading.load(path).implementations]


def pinned(name, spec):
    """Case id -> hash, for one spec."""
    rows = (line.split() for line in (Path(__file__).parents[1] / "pinned" / name).read_text().splitlines())
    return {identifier: value for value, identifier in rows if identifier.startswith(f"{spec.stem}/")}


@pytest.mark.parametrize("path", [path for path in SPECS if path not in WITH_KERNELS], ids=lambda path: path.stem)
def test_a_standard_spec_keeps_its_ids_and_definitions(path):
    """It has hundreds of cases, so one hash stands for them all."""
    lines = "\n".join(f"{fingerprint(case.plan())} {case.id}" for case in expand(loading.load(path).with_stand_in()))
    line = f"{hashlib.sha256(lines.encode()).hexdigest()[:16]} {path.stem}"
    assert line in (Path(__file__).parents[1] / "pinned" / "standard.txt").read_text().splitlines()


@pytest.mark.parametrize("path", WITH_KERNELS, ids=lambda path: path.stem)
def test_every_case_keeps_its_id_and_definition(path):
    found = {case.id: fingerprint(case.plan()) for case in expand(loading.load(path).with_stand_in())}
    assert found == pinned("definitions.txt", path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the digests are those of emulated kernels")
@pytest.mark.parametrize("path", WITH_KERNELS, ids=lambda path: path.stem)
def test_a_case_of_each_grid_keeps_its_digest(supervisor, path):
    if not (wanted := pinned("digests.txt", path)):
        pytest.skip("its kernel calls the host's BLAS, whose bits depend on the processor")
    supervisor.settings = Settings()
    cases = [case for case in expand(loading.load(path)) if case.id in wanted]
    assert {case.id: supervisor.run(case.plan()).digest for case in cases} == wanted
