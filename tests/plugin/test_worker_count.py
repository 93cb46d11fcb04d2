"""`-n auto`, with a stand-in for nvidia-smi."""

import os

import pytest

from kernelgate.plugin import worker_count


@pytest.fixture
def gpus(write, monkeypatch):
    def gpus(*free):
        lines = "".join(f"echo '{index}, GPU-{index}abc, {mib}'\n" for index, mib in enumerate(free))
        (path := write("bin/nvidia-smi", f"#!/bin/sh\n{lines}")).chmod(0o755)
        monkeypatch.setenv("PATH", f"{path.parent}:{os.environ['PATH']}")
        return os.environ["PATH"]

    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PYTEST_XDIST_AUTO_NUM_WORKERS"):
        monkeypatch.delenv(name, raising=False)
    return gpus


@pytest.mark.parametrize(
    ("free", "cores", "visible", "workers"),
    [
        ([80_000], 128, None, 12),
        ([80_000], 4, None, 4),
        ([80_000, 80_000], 128, None, 24),
        ([80_000, 7_000], 128, None, 6),
        ([80_000, 7_000], 128, "0", 12),
        ([80_000, 7_000], 128, "GPU-1a", 3),
        ([500], 128, None, 1),
        ([80_000], 128, "", None),
        (["[N/A], [N/A], NVIDIA GB10"], 128, None, 2),
        (["80000, Enabled, NVIDIA H100"], 128, None, 2),
        (["[Insufficient Permissions], Enabled, NVIDIA H100"], 128, "MIG-5c8", 2),
        (["80000, Disabled, NVIDIA H100", "7000, Disabled, NVIDIA H100"], 128, "0", 12),
        (["80000, Disabled, NVIDIA A100", "7000, Disabled, NVIDIA H100"], 128, "0", 3),
        (["80000, Disabled, NVIDIA A100", "7000, Disabled, NVIDIA H100"], 128, "GPU-0", 12),
        ([], 128, None, None),
    ],
)
def test_workers_suit_the_gpus_their_memory_and_the_cores(gpus, monkeypatch, free, cores, visible, workers):
    gpus(*free)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert worker_count.automatic() == workers


def test_xdist_is_told(gpus, spec, run):
    outcome = run(spec("values.py:returns"), "-n", "auto", "-v", PATH=gpus(500), CUDA_VISIBLE_DEVICES="0")
    assert outcome.status == 0 and "created: 1/1 worker" in outcome.output
