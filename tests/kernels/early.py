"""y = x * w with programmatic dependent launch, on a GPU or on the fake device."""

import ctypes
import functools
from pathlib import Path

import torch

from kernelgate.toolchains.cuda_launch import DeviceKernel, checked

from . import fake_device


def oracle(x, w):
    return x * w


def halved(w):
    return w / 2


def product(x, w, y, early):
    """`early` names the tensors that it touches before it waits."""
    if x.is_cuda:
        _launch(x, w, y, early)
    else:
        a, b = torch.empty_like(x), torch.empty_like(w)
        steps = {"x": lambda: a.copy_(x), "w": lambda: b.copy_(w), "y": y.zero_}
        for name in early:
            fake_device.launch_early(steps.pop(name))
        for step in steps.values():
            step()
        y.addcmul_(a, b)
    return y


def product_with_halves(x, halves, y, early):
    return product(x, halves, y, early).mul_(2)


def returning(x, w, early):
    return product(x, w, torch.empty_like(x), early)


@functools.cache
def _compiled(device):
    return DeviceKernel(Path(__file__).with_suffix(".cu"), "product", device)


def _launch(x, w, y, early):
    kernel = _compiled(x.device)
    kernel._take_context()
    driver = kernel.driver
    may_start_early = driver.CUlaunchAttribute()
    may_start_early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    may_start_early.value.programmaticStreamSerializationAllowed = 1
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = -(-x.numel() // 128), 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = 128, 1, 1
    config.hStream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
    config.attrs, config.numAttrs = [may_start_early], 1
    values = (x.data_ptr(), w.data_ptr(), y.data_ptr(), x.numel(), *(int(name in early) for name in "xwy"))
    checked(driver.cuLaunchKernelEx(config, kernel.function, (values, (ctypes.c_void_p,) * 3 + (ctypes.c_int,) * 4), 0))
