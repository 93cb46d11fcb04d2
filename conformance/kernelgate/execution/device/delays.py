"""Keep a stream busy for a while, so that the host can queue work behind it."""

import ctypes
import math
import time
from collections.abc import Callable

import torch

from kernelgate import torch_private
from kernelgate.toolchains.cuda_launch import checked

# %globaltimer counts nanoseconds for the whole GPU. The clock that torch.cuda._sleep reads is one multiprocessor's
# own, so on a shared GPU a kernel that is preempted and resumes on another can spin for minutes.
# The driver compiles this, so no toolkit is needed.
PTX = b"""
.version 6.0
.target sm_70
.address_size 64
.visible .entry delay(.param .u64 nanoseconds) {
    .reg .u64 %length, %start, %passed;
    .reg .pred %early;
    ld.param.u64 %length, [nanoseconds];
    mov.u64 %start, %globaltimer;
again:
    mov.u64 %passed, %globaltimer;
    sub.u64 %passed, %passed, %start;
    setp.lt.u64 %early, %passed, %length;
    @%early bra again;
    ret;
}
"""


class TimerDelay:
    """For NVIDIA GPUs: one thread that watches the clock."""

    def __init__(self, device: torch.device) -> None:
        from cuda.bindings import driver

        self.driver, self.index = driver, device.index
        torch.cuda.synchronize(device)  # makes torch's context current in this thread
        self.function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(PTX + b"\0")), b"delay"))

    def __call__(self, seconds: float) -> None:
        arguments = ((int(seconds * 1e9),), (ctypes.c_uint64,))
        stream = torch_private.current_cuda_stream(self.index)
        checked(self.driver.cuLaunchKernel(self.function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0))


class MatmulDelay:
    """For any other device: matrix products, whose time is measured once."""

    def __init__(self, device: torch.device, synchronize: Callable[[], None], size: int = 4096) -> None:
        self.matrix = torch.ones(size, size, device=device)
        for _ in range(2):  # the first round warms up
            start = time.perf_counter()
            self.matrix @ self.matrix
            synchronize()
        self.seconds_each = time.perf_counter() - start

    def __call__(self, seconds: float) -> None:
        for _ in range(math.ceil(seconds / self.seconds_each)):
            self.matrix @ self.matrix
