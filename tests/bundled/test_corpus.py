"""The corpus itself. `python -m benchmarks.score`, which tox also runs, scores it."""

import subprocess
import sys
from pathlib import Path

import pytest

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_baseline_sees_a_wrong_value_but_not_a_spoilt_input(environment):
    pattern = "pad rows are zero|norms scaled in place$|v of a packed"
    command = [sys.executable, "-m", "benchmarks.score", "--jobs=1", pattern]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert "faults caught: kernelgate 3 of 3; assert_close 2 of 3" in result.stdout, result.stdout + result.stderr
    assert result.returncode == 0


def test_every_edit_applies(environment):
    code = """
import pathlib, tempfile
from benchmarks import corpus
entries = corpus.entries()
for entry in entries:
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name).resolve()
        assert entry.plant_cut_down(folder, has_domain=True) if entry.hides else entry.write(folder).is_file()
assert sum(bool(entry.hides) for entry in entries) >= 20
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, check=True)


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/examples/*.yaml")), ids=lambda path: path.stem)
def test_a_vendors_spec_has_no_case_of_its_own(path):
    spec = loading.load(path)
    assert expand(spec)
    assert all(grid.place().file.parent == loading.BUNDLED for grid in spec.grids.values())


@pytest.mark.slow
def test_the_bundled_grids_find_torchaos_nan_scales_and_nothing_false(supervisor):
    pytest.importorskip("torchao")
    supervisor.settings = Settings()
    cases = expand(loading.load(ROOT / "docs/examples/torchao_nvfp4.yaml"))
    verdicts = {case.id: supervisor.run(case.plan()) for case in cases if case.device == "cpu" and not case.large}
    failed = {case for case, verdict in verdicts.items() if verdict.failures or verdict.error or verdict.skip}
    assert failed == {case for case in verdicts if "/rows=0," in case or "data=zeros,global_scale=null" in case}
    assert len(failed) == 6
