"""Leave poison in all of an NVIDIA GPU's shared memory, where the next launch finds it."""

import ctypes
from typing import Any

import torch

from kernelgate.tensors import torch_private
from kernelgate.toolchains.cuda_launch import checked

_THREADS = 1024

# A block takes all of a multiprocessor's shared memory, and lingers so that the next block goes to another one.
PTX = b"""
.version 6.3
.target sm_70
.address_size 64
.extern .shared .align 16 .b8 memory[];
.visible .entry fill(.param .u32 word, .param .u32 bytes) {
    .reg .u32 %word, %end, %at, %step, %start;
    .reg .pred %more;
    ld.param.u32 %word, [word];
    ld.param.u32 %end, [bytes];
    mov.u32 %start, memory;
    add.u32 %end, %end, %start;
    mov.u32 %at, %tid.x;
    mad.lo.u32 %at, %at, 4, %start;
    mov.u32 %step, %ntid.x;
next:
    st.volatile.shared.u32 [%at], %word;
    mad.lo.u32 %at, %step, 4, %at;
    setp.lt.u32 %more, %at, %end;
    @%more bra next;
    nanosleep.u32 2000;
    ret;
}
"""


class SharedMemoryFiller:
    def __init__(self, device: torch.device) -> None:
        from cuda.bindings import driver

        self.driver, self.index = driver, device.index
        properties: Any = torch.cuda.get_device_properties(device)
        self.blocks, self.bytes = properties.multi_processor_count, properties.shared_memory_per_block_optin
        torch.cuda.synchronize(device)  # makes torch's context current in this thread
        self.function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(PTX + b"\0")), b"fill"))
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(self.function, limit, self.bytes))

    def __call__(self, byte: int) -> None:
        arguments = ((byte * 0x01010101, self.bytes), (ctypes.c_uint32, ctypes.c_uint32))
        stream = torch_private.current_cuda_stream(self.index)
        sizes = (self.blocks, 1, 1, _THREADS, 1, 1, self.bytes)
        checked(self.driver.cuLaunchKernel(self.function, *sizes, stream, arguments, 0))
