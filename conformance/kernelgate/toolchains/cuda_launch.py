"""One CUDA kernel, ready to launch on a GPU."""

import ctypes
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from kernelgate.tensors import torch_private
from kernelgate.toolchains import nvrtc
from kernelgate.toolchains.arguments import Arguments, Dimensions


def checked(result: tuple[Any, ...]) -> Any:
    """What a call of the CUDA driver returns, once its status is known to be success."""
    status, *values = result
    if status:
        raise RuntimeError(f"CUDA error: {status.name}")
    return values[0] if len(values) == 1 else values


def wait_for_stream(device: torch.device) -> None:
    """As `torch.cuda.current_stream(device).synchronize()`, without making a Stream."""
    from cuda.bindings import driver

    checked(driver.cuStreamSynchronize(torch_private.current_cuda_stream(device.index)))


class DeviceKernel:
    def __init__(self, path: Path, name: str, device: torch.device) -> None:
        symbol, cubin = nvrtc.compile_kernel(path, name, "sm_{}{}".format(*torch.cuda.get_device_capability(device)))
        from cuda.bindings import driver

        self.driver, self.device = driver, device
        with torch.cuda.device(device):
            self._take_context()
            self.function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(cubin)), symbol))
        self.sizes: list[int] = []
        while not (found := driver.cuFuncGetParamInfo(self.function, len(self.sizes)))[0]:
            self.sizes.append(found[2])

    def _take_context(self) -> None:
        """Make torch's context current. A new thread has none until it calls CUDA's runtime."""
        device = checked(self.driver.cuDeviceGet(self.device.index))
        checked(self.driver.cuCtxSetCurrent(checked(self.driver.cuDevicePrimaryCtxRetain(device))))

    def launch(self, grid: Dimensions, block: Dimensions, arguments: Arguments) -> None:
        index = self.device.index
        with nullcontext() if torch.cuda.current_device() == index else torch.cuda.device(index):
            if not int(self.driver.cuCtxGetCurrent()[1]):
                self._take_context()
            stream = torch_private.current_cuda_stream(index)
            address = ctypes.addressof(arguments.pointers)
            checked(self.driver.cuLaunchKernel(self.function, *grid, *block, 0, stream, address, 0))
