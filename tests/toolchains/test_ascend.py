import importlib.util
import shutil
from pathlib import Path

import pytest
import torch

from kernelgate.ascend import launch
from kernelgate.by_path import import_file
from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("asc"), reason="needs the ascend extra")
NPU = {"requires": ["asc"], "emulate": True}
COPY_OUT = "asc.data_copy_pad(y_global[start:], finished, asc.DataCopyExtParams(1, count))"


@pytest.mark.parametrize(
    ("edits", "check", "words"),
    [
        ({COPY_OUT: "asc.data_copy(y_global[start:], finished, count)"}, "unwritten", "only indices from 992"),
        ({"inputs.enque(loaded)": "pass"}, "run", "DeQue on an empty queue"),
        ({"inputs.enque(loaded)": "pass", "inputs.deque(x.dtype)": "loaded"}, "run", "enqueue and dequeue it first"),
        ({"BUFFERS, tile * x.dtype.sizeof())": "BUFFERS, tile)"}, "run", "DataCopyPad overflows a local buffer"),
        ({"(scratch, scratch_bytes)": "(scratch, 192 * 1024)"}, "run", "the unified buffer overflows"),
        ({"max(2 * count, 512)": "2 * count"}, "run", "AscendQuant's scratch overflows"),
        ({"(count + GRANULE - 1) // GRANULE * GRANULE": "count"}, "run", "not a multiple of 32"),
        ({"outputs.free_tensor(finished)": "pass", "CORES = 40": "CORES = 1", "8192": "32"}, "run", "no free buffer"),
        ({"work = scratch": "inputs.free_tensor(source); work = scratch"}, "run", "a tensor that was freed"),
        ({"(loaded, x_global": "(loaded[1:], x_global"}, "run", "not a multiple of 32 bytes"),
        ({"DataCopyExtParams(1, count))": "DataCopyExtParams(1, tile))"}, "bounds", "y: 24 elements written past"),
    ],
)
def test_the_model_fails_a_faulty_edit_of_the_bundled_kernel(supervisor, tmp_path, edits, check, words):
    shutil.copytree(loading.BUNDLED.parent / "kernels", tmp_path / "kernels")
    source = tmp_path / "kernels/ascend/affine_quantize.py"
    for old, new in edits.items():
        assert old in source.read_text()
        source.write_text(source.read_text().replace(old, new))
    spec = loading.load(loading.BUNDLED / "affine_quantize.yaml")
    cases = expand(spec.with_candidate(loading.candidate(f"{source}:quantize@cpu", tmp_path)))
    [case] = [case for case in cases if case.id.endswith("sizes/size=1000,dtype=float32,static_config=false")]
    supervisor.settings = Settings()
    verdict = supervisor.run(case.plan())
    assert verdict.evidence == "emulated"
    assert words in verdict.failures.get(check, ""), verdict


def test_a_users_own_kernel_runs_on_the_model(judge, passed):
    def verdict(n, **params):
        grids = {"main": {"axes": {"rows, n": [[3, n]]}}}
        return judge("ascend.py:kernel", "npu", implementation=NPU, grids=grids, params=params)

    assert passed(right := verdict(40))
    assert right.evidence == "emulated"
    assert "only columns from 32" in verdict(37).failures["unwritten"]
    assert "another pipe may still be writing" in verdict(40, wait=False).failures["run"]


@pytest.mark.parametrize(
    ("kernel", "rows", "n", "params", "is_right"),
    [
        ("scalars", 3, 16, {}, True),
        ("scalars", 3, 16, {"flush": True}, True),
        ("scalars", 3, 16, {"copier": 1}, True),
        ("scalars", 1, 5, {}, True),
        ("scalars_in_two_launches", 2, 16, {}, True),
        ("scalars", 3, 8, {}, False),
        ("scalars", 3, 17, {}, False),
        ("scalars", 3, 8, {"flush": True}, False),
        ("scalars", 2, 8, {"copier": 0}, False),
        ("scalars", 2, 8, {"copier": 1}, False),
    ],
)
def test_a_core_that_uses_set_value_needs_its_cache_line_to_itself(judge, passed, kernel, rows, n, params, is_right):
    grids = {"main": {"axes": {"rows, n": [[rows, n]]}}}
    verdict = judge(f"ascend.py:{kernel}", "npu", implementation=NPU, grids=grids, params=params)
    assert passed(verdict) if is_right else "one 64-byte cache line" in verdict.failures.get("run", ""), verdict


def test_cache_lines_follow_the_address_of_the_tensor(judge, passed):
    def verdict(offset):
        y = {"shape": ["rows", "n"], "dtype": "float32", "tolerance": "exact", "align": 64, "offset": offset}
        grids = {"main": {"axes": {"rows, n": [[3, 16]]}}}
        return judge("ascend.py:scalars_into", "npu", implementation=NPU, grids=grids, outputs={"y": y})

    assert passed(verdict(0))
    assert "one 64-byte cache line" in verdict(4).failures["run"]


@pytest.fixture
def fill():
    return import_file(Path(__file__).parents[1] / "kernels" / "ascend.py").fill


def test_launch_applies_no_default_argument(fill):
    launch(fill, 1, y := torch.zeros(1), value=5.0)
    assert y.item() == 5
    with pytest.raises(Exception, match="value is not defined"):
        launch(fill, 1, y)


def test_launch_takes_the_options_that_pyasc_takes(fill):
    launch(fill, 1, y := torch.zeros(1), 5.0, opt_level=2, always_compile=True, ir_multithreading=False)
    assert y.item() == 5
    with pytest.raises(RuntimeError, match="opt_level=7"):
        launch(fill, 1, y, 5.0, opt_level=7)
    with pytest.raises(TypeError, match="core_num"):
        launch(fill, 1, y, 5.0, core_num=1)


def test_a_call_outside_the_model_is_named(judge):
    message = judge("ascend.py:unmodelled", "npu", implementation=NPU).failures["run"]
    assert "CPU model does not cover:\n  AscendC::Exp(" in message


@pytest.mark.parametrize(("count", "size"), [(32, 512), (256, 512), (257, 544), (8192, 16384)])
def test_scratch_sizing(bundled, count, size):
    assert bundled("kernels/ascend/affine_quantize.py:scratch_size")(count) == size
