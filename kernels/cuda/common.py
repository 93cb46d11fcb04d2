"""What the wrappers of the bundled CUDA kernels share."""

from typing import Any

import torch

from kernelgate.cuda import Source

from ..contracts import cdiv

C_TYPES = {torch.float32: "float", torch.float16: "__half", torch.bfloat16: "__nv_bfloat16", torch.int8: "signed char"}
BLOCK = 256


def launch_threads(source: Source, name: str, threads: int, *arguments: Any) -> None:
    """Launch at least this many threads, which the kernel also gets as its first argument. None is no launch."""
    if threads:
        source.launch(name, cdiv(threads, BLOCK), BLOCK, threads, *arguments)
