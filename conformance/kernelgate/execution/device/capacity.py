"""Tell when there is too little memory, which is a reason to skip and never a kernel's fault."""

import contextlib
import math
import re
from pathlib import Path

import torch

from kernelgate.spec.plans import Plan

_LARGE = 1 << 28  # bytes
_COPIES = 4  # of each tensor that a case holds at once, at the least
_WORDS = re.compile(r"CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|can't allocate memory|_ALLOC_FAILED|bad_alloc")


def is_out_of_memory(error: BaseException) -> bool:
    known = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return known or (isinstance(error, RuntimeError) and bool(_WORDS.search(str(error))))


def reason(error: BaseException) -> str:
    sentences = str(error).partition("\n")[0].split(". ")
    return f"too little memory: {'. '.join(sentences[:2]) or type(error).__name__}"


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
