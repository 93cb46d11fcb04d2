"""Write tensors in a launch that lets the next one start first, as programmatic dependent launch allows.

From compute capability 9.0 on, a kernel can ask to start as soon as the one before it on its stream permits. It must
then run `griddepcontrol.wait` before it touches what that one writes. torch's own kernels never permit it, so behind
them a missing wait does not show. A launch that did not ask starts afterwards, as ever.
"""

import ctypes
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kernelgate.tensors import torch_private
from kernelgate.toolchains.cuda_launch import checked

_BLOCKS, _THREADS = 16, 1024  # few blocks, since the next launch may need whole multiprocessors
_NAPS = 100  # of about a microsecond. They are counted, as a clock would run on while another process has the GPU

# Lets the next launch start, naps, and then exchanges pairs of regions. A row of the table has the two addresses, and
# the size in bytes, which is a multiple of 8. The driver compiles this, so no toolkit is needed.
PTX = b"""
.version 7.8
.target sm_90
.address_size 64
.visible .entry exchange(.param .u64 table, .param .u32 rows, .param .u32 naps) {
    .reg .u64 %row, %first, %step, %at, %size, %a, %b, %in_a, %in_b, %of_a, %of_b;
    .reg .u32 %rows, %naps, %block, %blocks, %thread, %threads;
    .reg .pred %done;
    griddepcontrol.launch_dependents;
    ld.param.u64 %row, [table];
    ld.param.u32 %rows, [rows];
    ld.param.u32 %naps, [naps];
    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    mov.u32 %thread, %tid.x;
    mov.u32 %threads, %ntid.x;
    mad.lo.u32 %thread, %block, %threads, %thread;
    mul.lo.u32 %threads, %blocks, %threads;
    mul.wide.u32 %first, %thread, 8;
    mul.wide.u32 %step, %threads, 8;
nap:
    setp.eq.u32 %done, %naps, 0;
    @%done bra next_row;
    nanosleep.u32 1000;
    sub.u32 %naps, %naps, 1;
    bra nap;
next_row:
    setp.eq.u32 %done, %rows, 0;
    @%done ret;
    ld.volatile.global.u64 %a, [%row];
    ld.volatile.global.u64 %b, [%row+8];
    ld.volatile.global.u64 %size, [%row+16];
    add.u64 %row, %row, 24;
    sub.u32 %rows, %rows, 1;
    mov.u64 %at, %first;
next_word:
    setp.ge.u64 %done, %at, %size;
    @%done bra next_row;
    add.u64 %in_a, %a, %at;
    add.u64 %in_b, %b, %at;
    ld.global.cg.u64 %of_a, [%in_a];
    ld.global.cg.u64 %of_b, [%in_b];
    st.global.cg.u64 [%in_a], %of_b;
    st.global.cg.u64 [%in_b], %of_a;
    add.u64 %at, %at, %step;
    bra next_word;
}
"""


class LateWriter:
    def __init__(self, device: torch.device) -> None:
        from cuda.bindings import driver

        self.driver, self.device = driver, device
        torch.cuda.synchronize(device)  # makes torch's context current in this thread
        self.function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(PTX + b"\0")), b"exchange"))

    def __call__(self, tensors: Sequence[Tensor]) -> Callable[[], None]:
        """Remembers what these dense int64 tensors hold.

        Gives a function that queues two launches. The first puts those old values back. The second undoes that, late.
        """
        pairs = [(tensor, tensor.clone()) for tensor in tensors]
        rows = [(tensor.data_ptr(), old.data_ptr(), tensor.nbytes) for tensor, old in pairs]
        table = torch.tensor(rows, device="cpu").to(self.device, non_blocking=True)

        def write_late() -> None:
            stream = torch_private.current_cuda_stream(self.device.index)
            for naps in (0, _NAPS):
                arguments = ((table.data_ptr(), len(pairs), naps), (ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint32))
                sizes = (_BLOCKS, 1, 1, _THREADS, 1, 1, 0)
                checked(self.driver.cuLaunchKernel(self.function, *sizes, stream, arguments, 0))

        return write_late
