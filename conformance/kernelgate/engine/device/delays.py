"""Keep a stream busy for a while, so that the host can queue work behind it."""

import ctypes
import math
import time
from collections.abc import Callable
from contextlib import suppress

import torch

from kernelgate.engine.device.alarms import Alarm
from kernelgate.tensors import torch_private
from kernelgate.toolchains.cuda_launch import checked

# %globaltimer counts nanoseconds for the whole GPU. The clock that torch.cuda._sleep reads is one multiprocessor's
# own, so on a shared GPU a kernel that is preempted and resumes on another can spin for minutes.
# The driver compiles this, so no toolkit is needed.
PTX = b"""
.version 6.0
.target sm_70
.address_size 64
.visible .entry delay(.param .u64 nanoseconds, .param .u64 notice) {
    .reg .u64 %length, %address, %left, %now, %end;
    .reg .pred %wait;
    ld.param.u64 %length, [nanoseconds];
    ld.param.u64 %address, [notice];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %now, %length;
until_notice:
    ld.volatile.u64 %left, [%address];
    mov.u64 %now, %globaltimer;
    setp.eq.u64 %wait, %left, 0;
    setp.lt.and.u64 %wait, %now, %end, %wait;
    @%wait bra until_notice;
    add.u64 %end, %now, %left;
until_end:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %wait, %now, %end;
    @%wait bra until_end;
    ret;
}
"""


class TimerDelay:
    """For NVIDIA GPUs: one thread that watches the clock, and a word of host memory that can end it sooner.

    That thread takes its process's turns on the GPU, which slows every other worker. So where the driver allows, a
    delay that the host is to end first waits for a second word, which takes no turns.
    """

    def __init__(self, device: torch.device) -> None:
        from cuda.bindings import driver

        self.driver, self.index = driver, device.index
        torch.cuda.synchronize(device)  # makes torch's context current in this thread
        self.function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(PTX + b"\0")), b"delay"))
        self.notice, self.gate = torch.zeros(2, 1, dtype=torch.int64, device="cpu", pin_memory=True).numpy()
        self.alarm: Alarm | None = None
        with suppress(OSError):
            self.alarm = Alarm(self.gate.ctypes.data)

    def hold(self, seconds: float) -> None:
        """Until `end_in`, or for so long at most."""
        self.gate[0] = 0
        if self.alarm:
            self.alarm.set(seconds)
            stream = torch_private.current_cuda_stream(self.index)
            at_least = self.driver.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_GEQ
            if self.driver.cuStreamWaitValue64(stream, self.gate.ctypes.data, 1, at_least)[0]:
                self.alarm.cancel()
                self.alarm = None
        self(0 if self.alarm else seconds)

    def __call__(self, seconds: float) -> None:
        self.notice[0] = 0
        arguments = ((int(seconds * 1e9), self.notice.ctypes.data), (ctypes.c_uint64, ctypes.c_uint64))
        stream = torch_private.current_cuda_stream(self.index)
        checked(self.driver.cuLaunchKernel(self.function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0))

    def end_in(self, seconds: float) -> bool:
        """The time counts from when the device sees this, which on a shared GPU may be much later.

        Gives False if the delay's time had run out.
        """
        self.notice[0] = max(int(seconds * 1e9), 1)
        was_shut, self.gate[0] = not self.gate[0], 1
        if self.alarm:
            self.alarm.cancel()
        return was_shut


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
