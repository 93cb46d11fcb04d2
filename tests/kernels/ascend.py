"""A user's own pyasc kernels: y = 2x for fp32, with flags in place of queues, by scalars, and outside the model."""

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


@asc.jit
def by_scalars(x: asc.GlobalAddress, y: asc.GlobalAddress, n: int, copier: int, FLUSH: asc.ConstExpr[bool]):
    """Each core writes one row with SetValue, except that the core `copier` copies its row out."""
    source = asc.GlobalTensor()
    target = asc.GlobalTensor()
    source.set_global_buffer(x + asc.get_block_idx() * n)
    target.set_global_buffer(y + asc.get_block_idx() * n)
    row = asc.LocalTensor(x.dtype, asc.TPosition.VECOUT, 0, 64)
    if asc.get_block_idx() == copier:
        for i in range(n):
            row.set_value(i, source.get_value(i) * 2.0)
        asc.set_flag(asc.HardEvent.S_MTE3, 0)
        asc.wait_flag(asc.HardEvent.S_MTE3, 0)
        asc.data_copy_pad(target, row, asc.DataCopyExtParams(1, n * 4))
    else:
        for i in range(n):
            target.set_value(i, source.get_value(i) * 2.0)
    if FLUSH:
        asc.data_cache_clean_and_invalid(
            entire_type=asc.CacheLine.ENTIRE_DATA_CACHE, dcci_dst=asc.DcciDst.CACHELINE_OUT, dst=target
        )


@asc.jit
def fill(y: asc.GlobalAddress, value: float = 3.0):
    target = asc.GlobalTensor()
    target.set_global_buffer(y)
    target.set_value(0, value)


def scalars(x, copier=-1, flush=False):
    y = torch.empty_like(x)
    launch(by_scalars, len(x), x, y, x.shape[1], copier, flush)
    return y


def scalars_into(x, y):
    launch(by_scalars, len(x), x, y, x.shape[1], -1, False)


def scalars_in_two_launches(x):
    """The second row is written by core 1, and then again by core 0."""
    y = scalars(x)
    launch(by_scalars, 1, x[1], y[1], x.shape[1], -1, False)
    return y


def kernel(x, wait=True):
    y = torch.empty_like(x)
    launch(double, len(x), x, y, n=x.shape[1], WAIT=wait)
    return y


def unmodelled(x):
    launch(exp, 1, x)
