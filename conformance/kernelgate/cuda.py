"""Launch kernels from a `.cu` file: through NVRTC for CUDA tensors, emulated for CPU tensors."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from kernelgate.toolchains.arguments import Arguments, Dimensions
from kernelgate.toolchains.cuda_launch import DeviceKernel
from kernelgate.toolchains.hostbuild import HostKernel

__all__ = ["Source"]

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024


class Source:
    """A file of `__global__` functions. Each is compiled on its first launch, and cached on disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).resolve()
        self._kernels: dict[tuple[str, torch.device], DeviceKernel | HostKernel] = {}

    def launch(self, name: str, grid: int | Sequence[int], block: int | Sequence[int], *arguments: Any) -> None:
        """Run the kernel `name`, such as `"scale<float>"`, on the current stream of the tensors' device.

        A tensor or None is passed as a pointer. An int, a bool or a float takes the width of its
        parameter. A ctypes value, such as a structure, is passed as it is.
        """
        devices = {argument.device for argument in arguments if isinstance(argument, torch.Tensor)}
        if len(devices) != 1 or (device := devices.pop()).type not in ("cuda", "cpu"):
            raise ValueError(f"{name} needs its tensors on one CUDA device, or all on the CPU")
        blocks, threads = _dimensions("grid", grid, _MAX_GRID), _dimensions("block", block, _MAX_BLOCK)
        if math.prod(threads) > _MAX_THREADS:
            raise RuntimeError(f"invalid launch configuration: block {threads} has over {_MAX_THREADS} threads")
        if (name, device) not in self._kernels:
            self._kernels[name, device] = self._build(name, device)
        kernel = self._kernels[name, device]
        kernel.launch(blocks, threads, Arguments(arguments, kernel.sizes))

    def _build(self, name: str, device: torch.device) -> DeviceKernel | HostKernel:
        if device.type == "cuda":
            return DeviceKernel(self._path, name, device)
        return HostKernel(f'#include "cuda_model.h"\n#include "{self._path.name}"\n', name, self._path)


def _dimensions(what: str, sizes: int | Sequence[int], limits: Dimensions) -> Dimensions:
    given = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    x, y, z, *_ = (*given, 1, 1, 1)
    if len(given) > 3 or not all(1 <= size <= limit for size, limit in zip((x, y, z), limits, strict=True)):
        raise RuntimeError(f"invalid launch configuration: {what} {given} is not within (1, 1, 1) to {limits}")
    return x, y, z
