"""BF16 to NVFP4 in the CuTe DSL, with the contract of ../cuda/nvfp4.cu.

A thread takes one block of 16, or one scale of the padding. Sizes are run-time arguments, so there is one
compilation for each configuration. Hopper cannot convert to E2M1, so both formats are encoded by hand.
"""

import functools
from typing import Any

import cutlass
import cutlass.cute as cute
import torch
from cuda.bindings.driver import CUstream
from cutlass import Constexpr, Float32, Int32, Int64, Uint8, Uint16
from cutlass.cute.runtime import make_fake_stream, make_ptr
from torch import Tensor

from ..contracts import nvfp4_tensors, require

THREADS = 256


def _at(pointer: cute.Pointer, offset: Int64, count: int, align: int) -> cute.Tensor:
    return cute.make_tensor((pointer + offset).align(align), cute.make_layout(count))


@cute.jit
def _encode_e4m3(size: Float32) -> Int32:
    bits = size.bitcast(Int32)
    code = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - (120 << 3)
    if size < 2.0**-6:  # subnormals are steps of 2^-9, which is one ulp of 2^14
        code = (size + 2.0**14).bitcast(Int32) & 15
    if size >= 448.0:
        code = Int32(0x7E)
    return code


@cute.jit
def _decode_e4m3(code: Int32) -> Float32:
    value = ((code + (120 << 3)) << 20).bitcast(Float32)
    if code < 8:
        value = Float32(code) * 2.0**-9
    return value


def _encode_e2m1(size: Float32) -> Int32:
    """The grid is 0, 0.5, 1, 1.5, 2, 3, 4, 6. A tie goes to the even code."""
    passed = (size > 0.25, size >= 0.75, size > 1.25, size >= 1.75, size > 2.5, size >= 3.5, size > 5.0)
    return sum(Int32(cutlass.select_(step, Int32(1), Int32(0))) for step in passed)


@cute.jit
def _quantize_block(elements: cute.Tensor, codes: cute.Tensor, global_scale: Float32) -> Int32:
    """Writes a block's codes, and gives its scale's."""
    loaded = elements.load()
    words = [Int32(loaded[i]) << 16 for i in range(16)]
    largest = Int32(0)
    for i in cutlass.range_constexpr(16):  # the bits of positive floats are in order
        largest = cutlass.max(largest, words[i] & 0x7FFFFFFF)
    scale = _encode_e4m3(largest.bitcast(Float32) / (6.0 * global_scale))
    divisor = _decode_e4m3(scale) * global_scale
    if scale == 0:
        divisor = Float32(float("inf"))
    for half in cutlass.range_constexpr(2):
        packed = Int32(0)
        for i in cutlass.range_constexpr(8):
            word = words[8 * half + i]
            code = _encode_e2m1((word & 0x7FFFFFFF).bitcast(Float32) / divisor)
            packed = packed | ((code | ((word >> 28) & 8)) << (4 * i))
        codes[half] = packed
    return scale


@cute.kernel
def _kernel(
    x: cute.Pointer,
    codes: cute.Pointer,
    scales: cute.Pointer,
    amax: cute.Pointer,
    rows: Int64,
    blocks: Int64,
    count: Int64,
    given_scale: Float32,
    align: Constexpr[int],
    swizzled: Constexpr[bool],
    from_amax: Constexpr[bool],
) -> None:
    index = Int64(cute.arch.block_idx()[0]) * THREADS + Int64(cute.arch.thread_idx()[0])
    if index < count:
        global_scale = given_scale
        if cutlass.const_expr(from_amax):
            largest = _at(amax, Int64(0), 1, 4)[0]
            if largest > 0.0:
                global_scale = largest / 2688.0

        tiles = (blocks + 3) // 4
        pitch = 4 * tiles if cutlass.const_expr(swizzled) else blocks
        row, column, slot = index // pitch, index % pitch, index
        if cutlass.const_expr(swizzled):
            slot = (row // 128 * tiles + column // 4) * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4

        scale = Int32(0)
        if (row < rows) & (column < blocks):
            block = row * blocks + column
            scale = _quantize_block(_at(x, 16 * block, 16, align), _at(codes, 2 * block, 2, 8), global_scale)
        _at(scales, slot, 1, 1)[0] = Uint8(scale)


@cute.jit
def _launch(
    x: cute.Pointer,
    codes: cute.Pointer,
    scales: cute.Pointer,
    amax: cute.Pointer,
    rows: Int64,
    blocks: Int64,
    count: Int64,
    given_scale: Float32,
    stream: CUstream,
    align: Constexpr[int],
    swizzled: Constexpr[bool],
    from_amax: Constexpr[bool],
) -> None:
    kernel = _kernel(x, codes, scales, amax, rows, blocks, count, given_scale, align, swizzled, from_amax)
    kernel.launch(grid=(Int32((count + THREADS - 1) // THREADS), 1, 1), block=(THREADS, 1, 1), stream=stream)


def _pointers(addresses: list[int], align: int) -> list[Any]:
    kinds = ((Uint16, align), (Int32, 8), (Uint8, 1), (Float32, 4))
    return [
        make_ptr(kind, address, cute.AddressSpace.gmem, assumed_align=alignment)
        for address, (kind, alignment) in zip(addresses, kinds, strict=True)
    ]


@functools.cache
def compiled(architecture: str, align: int, swizzled: bool, from_amax: bool) -> Any:
    """The launcher for one configuration. Compiling needs no GPU."""
    scalars = (Int64(0), Int64(0), Int64(0), Float32(1), make_fake_stream())
    options = f"--gpu-arch {architecture}"
    return cute.compile(_launch, *_pointers([0] * 4, align), *scalars, align, swizzled, from_amax, options=options)


def quantize(x: Tensor, global_scale: float | None, swizzled: bool = False) -> tuple[Tensor, Tensor]:
    """With no global scale, it is the tensor's amax / 2688, or 1 for a tensor of zeros."""
    require(x.is_cuda, "x must be on a CUDA device: the CuTe DSL has no emulation")
    x, codes, scales = nvfp4_tensors(x, global_scale, swizzled)
    if not x.numel():
        return codes, scales
    amax = torch.stack(x.aminmax()).abs().amax().float() if global_scale is None else None
    major, minor = torch.cuda.get_device_capability(x.device)
    align = 2 if x.data_ptr() % 16 else 16
    launcher = compiled(f"sm_{major}{minor}{'a' * (major >= 9)}", align, bool(swizzled), amax is not None)
    addresses = [0 if tensor is None else tensor.data_ptr() for tensor in (x, codes, scales, amax)]
    sizes = map(Int64, (len(x), x.shape[1] // 16, scales.numel()))
    with torch.cuda.device(x.device):
        stream = CUstream(torch.cuda.current_stream().cuda_stream)
        launcher(*_pointers(addresses, align), *sizes, Float32(global_scale or 1), stream)
    return codes, scales
