"""The back end for a table of regions on an NVIDIA GPU: one launch, where torch would take several for each."""

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import torch

from kernelgate.toolchains.arguments import Arguments, Dimensions
from kernelgate.toolchains.cuda_launch import DeviceKernel, wait_for_stream
from kernelgate.toolchains.state import CompileError, ToolchainMissing

SOURCE = Path(__file__).with_suffix(".cu")
_AT_ONCE = 48  # regions, as in the source
_THREADS, _BYTES_A_BLOCK, _MOST_BLOCKS = 256, 32 << 10, 256


class _Kernel(Protocol):
    sizes: list[int]

    def launch(self, grid: Dimensions, block: Dimensions, arguments: Arguments) -> None: ...


class Fused:
    def __init__(self, build: Callable[[str], _Kernel], flag: torch.Tensor, wait: Callable[[], None]) -> None:
        """`flag` is an int32 that both the host and the kernels can reach. `wait` waits for the current stream."""
        self._writer, self._comparer, self._wait = build("fused<false>"), build("fused<true>"), wait
        self._flag = flag.numpy()
        self._arguments = Arguments([bytes(32 * _AT_ONCE), flag], self._writer.sizes)  # a launch copies them

    def write(self, regions: Sequence[Sequence[int]]) -> None:
        self._launch(self._writer, regions)

    def holds(self, regions: Sequence[Sequence[int]]) -> bool:
        self._flag[0] = 0
        self._launch(self._comparer, regions)
        self._wait()
        return not self._flag[0]

    def _launch(self, kernel: _Kernel, regions: Sequence[Sequence[int]]) -> None:
        for start in range(0, len(regions), _AT_ONCE):
            some = regions[start : start + _AT_ONCE]
            struct.pack_into(f"{4 * len(some)}Q", self._arguments.buffer, 0, *itertools.chain(*some))
            blocks = min(1 + max([size for _, size, _, _ in some]) // _BYTES_A_BLOCK, _MOST_BLOCKS)
            kernel.launch((blocks, len(some), 1), (_THREADS, 1, 1), self._arguments)


@functools.cache
def fused_on(device: torch.device) -> Fused | None:
    """None for any other device, and where NVRTC cannot compile the kernels or the driver cannot load them."""
    if device.type != "cuda" or torch.version.hip:
        return None
    flag = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)
    try:
        return Fused(lambda name: DeviceKernel(SOURCE, name, device), flag, functools.partial(wait_for_stream, device))
    except (ToolchainMissing, CompileError, RuntimeError):
        return None
