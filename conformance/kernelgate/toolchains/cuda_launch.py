"""One CUDA kernel, ready to launch: on a GPU, or emulated."""

import ctypes
from pathlib import Path
from typing import Any

import torch

from kernelgate.toolchains import cache, hostbuild, nvrtc
from kernelgate.toolchains.state import emulation

Dimensions = tuple[int, int, int]


def checked(result: tuple[Any, ...]) -> Any:
    """What a call of the CUDA driver returns, once its status is known to be success."""
    status, *values = result
    if status:
        raise RuntimeError(f"CUDA error: {status.name}")
    return values[0] if len(values) == 1 else values


class DeviceKernel:
    def __init__(self, path: Path, name: str, device: torch.device) -> None:
        symbol, cubin = nvrtc.compile_kernel(path, name, "sm_{}{}".format(*torch.cuda.get_device_capability(device)))
        from cuda.bindings import driver

        self.driver, self.device = driver, device
        with torch.cuda.device(device):
            torch.cuda.current_stream().query()  # makes torch's context current in this thread
            self.function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(cubin)), symbol))
        self.sizes: list[int] = []
        while not (found := driver.cuFuncGetParamInfo(self.function, len(self.sizes)))[0]:
            self.sizes.append(found[2])

    def launch(self, grid: Dimensions, block: Dimensions, arguments: ctypes.Array[Any]) -> None:
        with torch.cuda.device(self.device):
            stream = torch.cuda.current_stream().cuda_stream
            address = ctypes.addressof(arguments)
            checked(self.driver.cuLaunchKernel(self.function, *grid, *block, 0, stream, address, 0))


class HostKernel:
    def __init__(self, path: Path, name: str) -> None:
        source = f'#include "cuda_model.h"\n#include "{path.name}"\nKERNELGATE_EXPORT({name})\n'
        self.library = hostbuild.load_library(source, cache.sources(path), path.parent)
        self.library.kernelgate_launch.restype = ctypes.c_char_p
        sizes = (ctypes.c_int * 1024)()
        self.sizes: list[int] = sizes[: self.library.kernelgate_parameters(sizes)]

    def launch(self, grid: Dimensions, block: Dimensions, arguments: ctypes.Array[Any]) -> None:
        emulation.used = True
        shape = (ctypes.c_uint * 6)(*grid, *block)
        if fault := self.library.kernelgate_launch(shape, arguments, emulation.schedule):
            emulation.fault = f"emulated device fault: {fault.decode(errors='replace')}"
            raise RuntimeError(emulation.fault)
