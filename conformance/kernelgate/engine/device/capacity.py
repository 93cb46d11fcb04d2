"""Tell when there is too little memory, which is a reason to skip, and when a kernel asked for far too much."""

import contextlib
import math
import re
from pathlib import Path

import torch

from kernelgate.engine.outcomes import CallFailed
from kernelgate.model.verdict import TOO_LITTLE_MEMORY
from kernelgate.spec.plans import Plan

_LARGE = 1 << 28  # bytes
_COPIES = 4  # of each tensor that a case holds at once, at the least
_WORDS = re.compile(
    r"(?:CUDA|HIP)(?: driver| runtime)? error: out of memory"  # torch
    r"|Triton Error \[(?:CUDA|HIP)\]:.* out of memory"
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory|hipErrorMemoryAllocation"
    r"|can't allocate memory|_ALLOC_FAILED|bad_alloc"
)
# What libraries say if one of their own allocations fails, and also for other causes.
_VAGUE = re.compile(r"CU(?:DNN|BLAS|SOLVER|FFT)_\w*(?:INTERNAL_ERROR|NOT_INITIALIZED)|unable to find an engine")
_FULL = 1 << 28  # free bytes
# A launch that asks for too much shared memory or too many registers. torch's compiler raises OutOfMemoryError for it.
_BEYOND_A_BLOCK = "out of resource"
_REQUEST = re.compile(r"to allocate (?:more than )?([\d.]+) ?(bytes|[KMGTPE]i?B)")  # as torch and numpy word it
# Code may want any amount up to the first, for a fixed workspace, and up to the second times its tensors. No device
# holds the third.
_ANY_WORKSPACE, _ANY_FACTOR, _NEVER = 4 << 30, 1000, 1 << 40


def is_out_of_memory(error: BaseException) -> bool:
    """A CallFailed has been judged already, whatever it quotes."""
    if isinstance(error, CallFailed) or _BEYOND_A_BLOCK in str(error):
        return False
    if _VAGUE.search(str(error)) and _is_device_full():
        return True
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_WORDS.search(str(error)))


def _is_device_full() -> bool:
    with contextlib.suppress(RuntimeError):  # as after a fault
        return torch.cuda.is_initialized() and torch.cuda.mem_get_info()[0] < _FULL
    return False


def reason(error: BaseException) -> str:
    sentences = str(error).partition("\n")[0].split(". ")
    return f"{TOO_LITTLE_MEMORY}: {'. '.join(sentences[:2]) or type(error).__name__}"


def describe_excess(error: BaseException, case_bytes: int) -> str | None:
    """If the error shows that code wanted far more memory than a case of this size could need, say so."""
    if not is_out_of_memory(error):
        return None
    if request := _REQUEST.search(str(error)):
        wanted, verb = float(request[1]) * 1024 ** "bKMGTPE".index(request[2][0]), "asked for"
    else:  # it wanted more than is free
        wanted, verb = _free_where_it_failed(error), "wanted over"
    if wanted <= max(_ANY_WORKSPACE, min(_ANY_FACTOR * case_bytes, _NEVER)):
        return None
    return f"{verb} {wanted / 2**30:,.1f} GiB, though the case's tensors take {case_bytes:,} bytes"


def _free_where_it_failed(error: BaseException) -> float:
    """0 if that is not known."""
    if isinstance(error, MemoryError) or "bad_alloc" in str(error):
        return free if (free := _available()) < math.inf else 0
    with contextlib.suppress(RuntimeError):
        if torch.cuda.is_initialized():
            return torch.cuda.mem_get_info()[0]
    return 0


def is_large(plan: Plan) -> bool:
    return plan.declared_bytes > _LARGE


def require_host_memory(plan: Plan) -> None:
    """Linux grants more memory than it has, and then kills some process, so ask first."""
    if is_large(plan) and (needed := _COPIES * plan.declared_bytes) > (free := _available()):
        raise MemoryError(f"the case needs at least {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} are free")


def _available() -> float:
    free = math.inf
    with contextlib.suppress(OSError, TypeError):
        free = 1024 * int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1])  # type: ignore[index]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path("/sys/fs/cgroup", limit).read_text()))
    return free
