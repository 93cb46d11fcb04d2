"""The back ends for a table of regions agree with plain torch. Without a GPU, the fused launches are emulated."""

from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.by_path import import_file
from kernelgate.engine.device import fused
from kernelgate.engine.memory.regions import Host
from kernelgate.toolchains import nvrtc

KERNELS = Path(__file__).parents[1] / "kernels"
X = {"shape": ["rows", "n"], "dtype": "float32"}
ROOM = 80_000  # bytes for each region: more than two blocks' share


def launches_on(device):
    if device == "host":
        return Host()
    if device == "cuda":
        return fused.fused_on(torch.device("cuda", 0))
    return import_file(KERNELS / "emulated_launches.py").launches


@pytest.mark.parametrize("name", ["fused<false>", "fused<true>"])
def test_it_compiles_for_a_gpu(name):
    """If it did not, the engine would quietly be slower."""
    assert nvrtc.compile_kernel(fused.SOURCE, name, "sm_90")[1].startswith(b"\x7fELF")


def test_a_driver_that_cannot_load_it_leaves_the_work_to_plain_torch(monkeypatch):
    def too_old(*_):
        raise RuntimeError('Function "cuFuncGetParamInfo" not found')

    flag = torch.zeros(1, dtype=torch.int32)
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: flag)  # with no GPU, nothing can be pinned
    monkeypatch.setattr(fused, "DeviceKernel", too_old)
    assert fused.fused_on.__wrapped__(torch.device("cuda", 0)) is None


@pytest.mark.parametrize("backend", ["host", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_regions_are_written_and_compared_byte_for_byte(backend):
    device = "cuda" if backend == "cuda" else "cpu"
    launches, count = launches_on(backend), 50  # more than one launch takes
    sources = torch.randint(256, [count, ROOM], dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    sources = sources.to(device)
    offsets, sizes = st.integers(1, 17), st.integers(0, 40) | st.integers(0, ROOM - 20)
    region = st.tuples(offsets, sizes, st.none() | offsets, st.integers(0, 255))

    @settings(max_examples=30)
    @given(st.lists(region, min_size=1, max_size=3), st.sampled_from([1, 17]), st.data())
    def check(drawn, repeats, data):
        rows = (drawn * repeats)[:count]
        memory, due = (torch.full_like(sources, 0x5A) for _ in range(2))
        regions = []
        for row, (start, size, source, byte) in enumerate(rows):
            due[row, start : start + size] = byte if source is None else sources[row, source : source + size]
            origin = 0 if source is None else sources[row, source:].data_ptr()
            regions.append((memory[row, start:].data_ptr(), size, origin, byte))
        launches.write(regions)
        assert memory.equal(due) and launches.holds(regions)

        row = data.draw(st.sampled_from([0, len(rows) - 1]))
        start, size = rows[row][:2]
        for at in (start - 1, start, start + size // 2, start + size - 1, start + size):
            bit = 1 << data.draw(st.integers(0, 7))
            memory[row, at] ^= bit
            assert launches.holds(regions) == (at not in range(start, start + size))
            memory[row, at] ^= bit

    check()


def in_cuda(name, way="buffered", **keys):
    return {"call": f"memory.py:{way}", "implementation": {"kwargs": {"name": repr(name)}}} | keys


@pytest.mark.parametrize(
    ("keys", "failed"),
    [
        (in_cuda("staged<true>"), []),
        (in_cuda("writes_past_end"), ["bounds"]),
        (in_cuda("writes_before_start", "allocating"), ["bounds"]),
        (in_cuda("adds_past_end", "through_temporary"), ["bounds"]),
        (in_cuda("uses_read_before_start"), ["bounds"]),
        (in_cuda("skips_last"), ["accuracy", "unwritten"]),
        ({"code": "def kernel(x): return x * 2", "inputs": {"x": X | {"offset": 1}}}, []),
        ({"code": "def kernel(x): return x.mul_(2).clone()", "inputs": {"x": X | {"offset": 1}}}, ["inputs"]),
        ({"code": "def kernel(x): return x.mul_(2).clone()", "inputs": {"x": X | {"strides": [40, 1]}}}, ["inputs"]),
        ({"code": "def kernel(x): return x * 2", "inputs": {"x": X | {"ignore": "[-1, -1]"}}}, None),
        ({"call": "memory.py:dirty_workspace", "inputs": {"x": X, "work": X | {"scratch": True}}}, None),
        (
            {"code": "def kernel(x): return x.mul_(2).clone()", "grids": {"g": {"axes": {"rows, n": [[6, 2**18]]}}}},
            ["inputs"],
        ),
        ({"call": "memory.py:cached_by_address"}, ["repeat"]),
    ],
)
def test_the_verdict_is_the_same_either_way(judge, device, keys, failed):
    def verdict(*required):
        implementation = keys.get("implementation", {}) | {"requires": [f"{KERNELS}/{name}" for name in required]}
        return judge(device=device, **keys | {"implementation": implementation})

    plain = verdict("no_fusing.py")
    for quick in [verdict(), verdict("emulated_fusing.py")] if device == "cpu" else [verdict()]:
        assert (quick.failures, quick.checks, quick.digest) == (plain.failures, plain.checks, plain.digest)
    assert not plain.error and (plain.failures if failed is None else list(plain.failures) == failed)
