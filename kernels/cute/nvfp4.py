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
    """Below 7, the code is the least of three lines. Adding 2^23 rounds each to a whole number, ties to even."""
    lines = _fma(size, 2.0, 2.0**23), size + (2.0**23 + 2), _fma(size, 0.5, 2.0**23 + 4)
    return functools.reduce(cute.arch.fmin, lines).bitcast(Int32) - 0x4B000000


def _fma(a: Float32, b: Float32 | float, c: Float32 | float) -> Float32:
    return Float32(cute.math.fma(a, Float32(b), Float32(c)))


def _quick(size: Float32, divisor: Float32, inverse: Float32) -> Float32:
    """A quotient by a product and one correction; see the CUDA kernel."""
    guess = size * inverse
    return _fma(_fma(guess, -divisor, size), inverse, guess)


def _plain(size: Float32, divisor: Float32) -> Float32:
    """A quotient that saturates. NaN gives 0."""
    return cute.arch.fmin(cute.arch.fmax(size / divisor, 0.0), 6.0)


def _packed(quotients: list[Float32], words: list[Int32]) -> Int32:
    """The codes of eight elements, from their scaled sizes and the four words that hold their signs."""
    a, b = (cute.arch.prmt(words[i], words[i + 1], 0x7351) for i in (0, 2))
    even, odd = (Int32(cute.arch.prmt(a, b, selector)) for selector in (0x5410, 0x7632))
    signs = (even >> 4) & 0x08080808 | odd & ~0x7F7F7F7F
    return sum((_encode_e2m1(size) << (4 * i) for i, size in enumerate(quotients)), signs)


def _words(x: cute.Pointer, block: Int64, align: int) -> list[Int32]:
    """A block's elements, two to a word."""
    if align == 16:
        words = _at(cute.recast_ptr(x, dtype=Int32), 8 * block, 8, 16).load()
        return [Int32(words[i]) for i in range(8)]
    halves = _at(x, 16 * block, 16, align).load()
    return [Int32(halves[2 * i]) & 0xFFFF | Int32(halves[2 * i + 1]) << 16 for i in range(8)]


def _sizes(words: list[Int32]) -> list[Float32]:
    return [Float32(cute.math.absf(bits.bitcast(Float32))) for word in words for bits in (word << 16, word & -0x10000)]


@cute.jit
def _quantize_block(words: list[Int32], codes: cute.Tensor, global_scale: Float32) -> Int32:
    """Writes a block's codes, and gives its scale's."""
    sizes = _sizes(words)
    largest = functools.reduce(cute.arch.fmax, sizes)
    scale = _encode_e4m3(largest / (6.0 * global_scale))
    divisor = _decode_e4m3(scale) * global_scale
    low, high = Int32(0), Int32(0)
    if (divisor > 2.0**-60) & (divisor < 2.0**60) & (largest < 6.5 * divisor):
        inverse = 1.0 / divisor
        low = _packed([_quick(size, divisor, inverse) for size in sizes[:8]], words[:4])
        high = _packed([_quick(size, divisor, inverse) for size in sizes[8:]], words[4:])
    else:
        if scale == 0:
            divisor = Float32(float("inf"))
        low = _packed([_plain(size, divisor) for size in sizes[:8]], words[:4])
        high = _packed([_plain(size, divisor) for size in sizes[8:]], words[4:])
    codes[0], codes[1] = low, high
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

        block, slot, inside = index, index, cutlass.Boolean(True)
        if cutlass.const_expr(swizzled):
            tiles = (blocks + 3) >> 2
            row = Int64(cutlass.Uint64(index) // cutlass.Uint64(4 * tiles))  # unsigned division is the quicker
            column = index - row * 4 * tiles
            inner = (Int32(row) & 31) * 16 + (Int32(row) >> 5 & 3) * 4 + (Int32(column) & 3)
            slot = ((row >> 7) * tiles + (column >> 2)) * 512 + Int64(inner)
            block, inside = row * blocks + column, (row < rows) & (column < blocks)

        scale = Int32(0)
        if inside:
            scale = _quantize_block(_words(x, block, align), _at(codes, 2 * block, 2, 8), global_scale)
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
