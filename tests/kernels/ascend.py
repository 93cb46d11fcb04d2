"""A user's own pyasc kernels: y = 2x for fp32, with flags in place of queues, and with a call outside the model."""

import asc
import torch

from kernelgate.ascend import launch


@asc.jit
def double(x: asc.GlobalAddress, y: asc.GlobalAddress, n: int, WAIT: asc.ConstExpr[bool]):
    source = asc.GlobalTensor()
    target = asc.GlobalTensor()
    source.set_global_buffer(x + asc.get_block_idx() * n)
    target.set_global_buffer(y + asc.get_block_idx() * n)
    a = asc.LocalTensor(x.dtype, asc.TPosition.VECIN, 0, 64)
    b = asc.LocalTensor(x.dtype, asc.TPosition.VECOUT, 256, 64)
    asc.data_copy(a, source, n)
    if WAIT:
        asc.set_flag(asc.HardEvent.MTE2_V, 0)
        asc.wait_flag(asc.HardEvent.MTE2_V, 0)
    asc.muls(b, a, 2.0, n)
    asc.max(b, b, b, n)
    asc.set_flag(asc.HardEvent.V_MTE3, 0)
    asc.wait_flag(asc.HardEvent.V_MTE3, 0)
    asc.data_copy(target, b, n)


@asc.jit
def exp(x: asc.GlobalAddress):
    a = asc.LocalTensor(x.dtype, asc.TPosition.VECIN, 0, 64)
    asc.exp(a, a, 64)


def kernel(x, wait=True):
    y = torch.empty_like(x)
    launch(double, len(x), x, y, n=x.shape[1], WAIT=wait)
    return y


def unmodelled(x):
    launch(exp, 1, x)
