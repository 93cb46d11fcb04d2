"""Which errors mean that the machine has too little memory."""

import pytest
import torch

from kernelgate.engine.device import capacity
from kernelgate.engine.outcomes import KernelRaised
from kernelgate.model.findings import Kind

BEYOND_A_BLOCK = "out of resource: shared memory, Required: 262144, Hardware limit: 232448"


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA driver error: out of memory"),
        RuntimeError("HIP error: out of memory"),
        RuntimeError("hipErrorOutOfMemory"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        RuntimeError("Triton Error [HIP]:  Code: 2, Messsage: out of memory"),
        RuntimeError("cudaErrorMemoryAllocation: out of memory"),
        Exception("[2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY"),
    ],
    ids=str,
)
def test_each_librarys_words_for_it(error):
    assert capacity.is_out_of_memory(error)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError(BEYOND_A_BLOCK),
        torch.OutOfMemoryError(BEYOND_A_BLOCK),
        RuntimeError("CUDA error: too many resources requested for launch"),
        RuntimeError("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
        RuntimeError("hipErrorLaunchOutOfResources"),
        ValueError("a tile of this size would run out of memory"),
        KernelRaised("it wanted over 70 GiB: CUDA error: out of memory", Kind.OUT_OF_MEMORY, RuntimeError()),
    ],
    ids=repr,
)
def test_the_kernels_own_faults_are_not(error):
    assert not capacity.is_out_of_memory(error)


def test_a_launch_that_needs_too_much_fails(judge):
    verdict = judge(code=f"def kernel(x):\n    raise torch.OutOfMemoryError({BEYOND_A_BLOCK!r})")
    assert "out of resource" in verdict.failures["run"]


def test_a_full_device_skips(judge):
    verdict = judge(code="def kernel(x):\n    raise RuntimeError('Triton Error [CUDA]: out of memory')")
    assert "too little memory" in verdict.skip


@pytest.mark.parametrize(("free", "is_short"), [(2**20, True), (2**32, False)])
def test_a_librarys_vague_error_counts_only_on_a_full_device(monkeypatch, free, is_short):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 2**36))
    assert capacity.is_out_of_memory(RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR")) == is_short
    assert not capacity.is_out_of_memory(RuntimeError("cuDNN error: CUDNN_STATUS_BAD_PARAM"))


def test_a_case_that_lacks_memory_beside_others_is_judged_alone(judge, passed):
    code = """
        import fcntl, tempfile

        def kernel(x):
            with open(f"{tempfile.gettempdir()}/kernelgate-fake.lock") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:  # no other worker could have a turn
                    return 2 * x
            raise torch.OutOfMemoryError("CUDA out of memory")
    """
    assert passed(judge(code=code, device="fake"))
