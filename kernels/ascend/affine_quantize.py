"""y = saturate_int8(round(half(half(half(x) * half(scale)) + half(offset)))), by AscendQuant on a 910B.

Each core takes one run of whole tiles, and streams it through two double-buffered queues. With
`static_config`, the count is fixed at compile time, so a tile is exactly that count.
"""

import asc
import torch
from torch import Tensor

from kernelgate.ascend import launch

from ..contracts import cdiv, dense

CORES = 40  # vector cores of the smallest 910B
GRANULE = 32  # AscendQuant takes multiples of this many elements
LARGEST_TILE = 8192  # twice 40 KiB of queues and 16 KiB of scratch, of the 192 KiB buffer
LARGEST_LAUNCH = 2**30  # elements; pyasc narrows offsets to 32 bits, whatever their type
BUFFERS = 2


@asc.jit
def _quantize(
    x: asc.GlobalAddress,
    y: asc.GlobalAddress,
    size: int,
    share: int,
    tile: int,
    scratch_bytes: int,
    scale: float,
    offset: float,
    STATIC: asc.ConstExpr[bool],
) -> None:
    first = share * asc.get_block_idx()
    x_global = asc.GlobalTensor()
    y_global = asc.GlobalTensor()
    x_global.set_global_buffer(x + first)
    y_global.set_global_buffer(y + first)
    own = size - first
    if own > share:
        own = share

    pipe = asc.TPipe()
    inputs = asc.TQue(asc.TPosition.VECIN, BUFFERS)
    outputs = asc.TQue(asc.TPosition.VECOUT, BUFFERS)
    scratch = asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(inputs, BUFFERS, tile * x.dtype.sizeof())
    pipe.init_buffer(outputs, BUFFERS, tile)
    pipe.init_buffer(scratch, scratch_bytes)

    for start in range(0, own, tile):
        count = own - start
        if count > tile:
            count = tile

        # DataCopy would round a ragged tail down to 32 bytes. DataCopyPad moves exactly its length.
        loaded = inputs.alloc_tensor(x.dtype)
        length = asc.DataCopyExtParams(1, count * x.dtype.sizeof())
        asc.data_copy_pad(loaded, x_global[start:], length, asc.DataCopyPadExtParams(x.dtype))
        inputs.enque(loaded)

        # Past the tail it quantizes whatever the buffer held, and that is never copied out.
        source = inputs.deque(x.dtype)
        result = outputs.alloc_tensor(asc.int8)
        work = scratch.get(asc.uint8)
        if STATIC:
            config = asc.adv.QuantConfig(32, 0, 0, 512)
            asc.adv.quant(result, source, scale, offset, GRANULE, work, config=config)
        else:
            asc.adv.quant(result, source, scale, offset, (count + GRANULE - 1) // GRANULE * GRANULE, work)
        outputs.enque(result)
        inputs.free_tensor(source)

        finished = outputs.deque(asc.int8)
        asc.data_copy_pad(y_global[start:], finished, asc.DataCopyExtParams(1, count))
        outputs.free_tensor(finished)


def scratch_size(count: int) -> int:
    """Bytes for AscendQuant on `count` elements. It needs 512, and gains nothing beyond an fp16 copy of them."""
    return cdiv(max(2 * count, 512), 32) * 32


def quantize(x: Tensor, scale: float, offset: float, static_config: bool = False) -> Tensor:
    x = dense("x", x, [torch.float32, torch.float16], x.shape)
    y = x.new_empty(x.shape, dtype=torch.int8)
    for start in range(0, x.numel(), LARGEST_LAUNCH):
        source, target = (tensor.view(-1)[start : start + LARGEST_LAUNCH] for tensor in (x, y))
        size = len(source)
        tile = GRANULE if static_config else min(cdiv(size, CORES * GRANULE) * GRANULE, LARGEST_TILE)
        share = cdiv(size, CORES * tile) * tile
        scalars = (size, share, tile, scratch_size(tile), float(scale), float(offset), bool(static_config))
        launch(_quantize, cdiv(size, share), source, target, *scalars)
    return y
