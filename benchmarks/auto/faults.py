"""Faults of precision, imitated in torch. Each kernel works in fp32 and rounds once, but for its one fault."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.auto import oracles
from benchmarks.auto.imitations import to_bits
from benchmarks.auto.trials import BF16, DEVICE, FP8, FP16, FP32, Dice, Trial, name_of
from kernelgate.tensors.rounding import neighbour

Function = Callable[..., Tensor]
Draw = Callable[[Dice, torch.dtype, int], tuple[Tensor, ...]]
_HALVES, _ALL = (BF16, FP16), (BF16, FP16, FP32)


class Fault(NamedTuple):
    name: str
    oracle: Function
    draw: Draw
    wrong: Function  # takes the output's dtype, then the inputs in fp32
    dtypes: tuple[torch.dtype, ...] = _HALVES
    sizes: tuple[int, ...] = (512, 4096)
    in_steps: bool = False  # judged with `steps: dtype`


def _matrices(dice: Dice, dtype: torch.dtype, k: int, data: str = "normal") -> tuple[Tensor, ...]:
    return dice.tensor(dtype, 32, k, data=data), dice.tensor(dtype, k, 64, data=data, scale=k**-0.5)


def _fp8_matrices(dice: Dice, dtype: torch.dtype, k: int) -> tuple[Tensor, ...]:
    scales = (dice.tensor(FP32, *shape, data="one sign", scale=0.1) + 0.05 for shape in ((32, 1), (1, 64)))
    return dice.tensor(FP8, 32, k), dice.tensor(FP8, k, 64), *scales


def _heads(dice: Dice, dtype: torch.dtype, length: int) -> tuple[Tensor, ...]:
    return tuple(dice.tensor(dtype, 2, rows, 64) for rows in (32, length, length))


def _rows(dice: Dice, dtype: torch.dtype, n: int, vectors: int = 0, scale: float = 1, mean: float = 0) -> Any:
    x = (dice.tensor(FP32, 16, n, scale=scale) + mean).to(dtype)
    return x, *(dice.tensor(dtype, n) for _ in range(vectors))


def _image(dice: Dice, dtype: torch.dtype, size: int) -> tuple[Tensor, ...]:
    return dice.tensor(dtype, 1, size // 16, 10, 10), dice.tensor(dtype, 16, size // 16, 3, 3, scale=size**-0.5)


def _angles(dice: Dice, dtype: torch.dtype, positions: int) -> tuple[Tensor, ...]:
    return dice.tensor(dtype, positions, 32), 10000 ** -torch.linspace(0, 1, 32, device=DEVICE)


def _ties(dice: Dice, dtype: torch.dtype, n: int) -> tuple[Tensor, ...]:
    return ((dice.tensor(FP32, 16, n, scale=40).round() / 8).to(dtype),)


_one_sign = functools.partial(_matrices, data="one sign")
_wide_rows = functools.partial(_rows, scale=3)
_weighted = functools.partial(_rows, vectors=1)
_two_vectors = functools.partial(_rows, vectors=2)


def _round(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype).float()


def _truncate(x: Tensor, dtype: torch.dtype) -> Tensor:
    nearest = x.to(dtype)
    return torch.where(nearest.abs() > x.abs(), neighbour(nearest, torch.zeros_like(x).double()), nearest).float()


def _accumulate(parts: Iterator[Tensor], narrow: Function) -> Tensor:
    return functools.reduce(lambda total, part: narrow(total + part), parts)


def _blocks(a: Tensor, b: Tensor, size: int) -> Iterator[Tensor]:
    return (x @ y for x, y in zip(a.split(size, -1), b.split(size, -2), strict=True))


def _narrow_product(dtype: torch.dtype, a: Tensor, b: Tensor) -> Tensor:
    return _accumulate(_blocks(a, b, 64), lambda total: _round(total, dtype))


def _narrow_sum(dtype: torch.dtype, x: Tensor) -> Tensor:
    parts = (part.sum(-1, keepdim=True) for part in x.split(64, -1))
    return _accumulate(parts, lambda total: _round(total, dtype))


def flash(dtype: torch.dtype, q: Tensor, k: Tensor, v: Tensor, narrow: str = "", scale: float = 1) -> Tensor:
    """Online softmax over blocks of 64 keys. `narrow` names what is wrongly kept in 16 bits."""

    def kept(name: str, values: Tensor) -> Tensor:
        return _round(values, dtype) if name == narrow else values

    largest, total, result = q.new_full((), -math.inf), q.new_zeros(()), q.new_zeros(())
    for keys, values in zip(k.split(64, -2), v.split(64, -2), strict=True):
        scores = kept("scores", q @ keys.mT * (scale / math.sqrt(q.shape[-1])))
        earlier, largest = largest, torch.maximum(largest, scores.amax(-1, keepdim=True))
        weights, fade = (scores - largest).exp(), (earlier - largest).exp()
        total = kept("denominator", total * fade + weights.sum(-1, keepdim=True))
        result = kept("accumulator", result * fade + _round(weights, FP8 if narrow == "fp8" else dtype) @ values)
    return result / total


def _rms(x: Tensor, weight: Tensor, mean_square: Tensor) -> Tensor:
    return x * (mean_square + 1e-6).rsqrt() * weight


def _mean_square(x: Tensor) -> Tensor:
    return x.square().mean(-1, keepdim=True)


def _layer(x: Tensor, weight: Tensor, bias: Tensor, mean: Function, variance: Function) -> Tensor:
    return (x - mean(x)) * (variance(x) + 1e-5).rsqrt() * weight + bias


def _mean(x: Tensor) -> Tensor:
    return x.mean(-1, keepdim=True)


def _variance(x: Tensor) -> Tensor:
    return x.var(-1, keepdim=True, correction=0)


def _softmax(x: Tensor, exp: Function = torch.exp, total: Function = lambda e: e.sum(-1, keepdim=True)) -> Tensor:
    weights = exp(x - x.amax(-1, keepdim=True))
    return weights / total(weights)


def _residual_norm(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
    return oracles.rms_norm(x + residual, weight)


def _rope(x: Tensor, frequencies: Tensor, narrow: Function = lambda angles: angles) -> Tensor:
    angles = narrow(torch.arange(len(x), device=x.device)[:, None] * frequencies)
    return oracles.rotate(x, angles.cos(), angles.sin())


def _codes(x: Tensor, rounding: Function = torch.round, scale: Function = lambda s: s) -> Tensor:
    return rounding(x / scale(x.abs().amax(-1, keepdim=True) / 127)).clamp(-127, 127).to(torch.int8)


def _scatter(x: Tensor) -> Tensor:
    return x.new_zeros(len(x), 8).index_add(1, torch.arange(x.shape[1], device=x.device) % 8, x)


def _narrow_scatter(dtype: torch.dtype, x: Tensor) -> Tensor:
    return _accumulate(iter(x.split(8, 1)), lambda total: _round(total, dtype))


def _narrow_scan(dtype: torch.dtype, x: Tensor) -> Tensor:
    blocks = [x.new_zeros(len(x), 1)]
    for block in x.split(64, -1):
        blocks.append(_round(blocks[-1][:, -1:], dtype) + block.cumsum(-1))
    return torch.cat(blocks[1:], -1)


def _narrow_convolution(dtype: torch.dtype, x: Tensor, weight: Tensor) -> Tensor:
    parts = (functional.conv2d(a, b) for a, b in zip(x.split(8, 1), weight.split(8, 1), strict=True))
    return _accumulate(parts, lambda total: _round(total, dtype))


def _naive_log_softmax(dtype: torch.dtype, x: Tensor) -> Tensor:
    return _round(x.softmax(-1), dtype).log()


# fmt: off
FAULTS = (
    Fault("GEMM: a 16-bit accumulator", oracles.matmul, _matrices, _narrow_product),
    Fault("GEMM: split-K parts in 16 bits", oracles.matmul, _matrices,
          lambda d, a, b: _round(torch.stack([*_blocks(a, b, a.shape[1] // 4)]), d).sum(0)),
    Fault("GEMM: TF32 for fp32", oracles.matmul, _matrices, lambda d, a, b: to_bits(a, 11) @ to_bits(b, 11), (FP32,)),
    Fault("GEMM: fp16 operands as bf16", oracles.matmul, _matrices,
          lambda d, a, b: _round(a, BF16) @ _round(b, BF16), (FP16,)),
    Fault("GEMM: the last term dropped", oracles.matmul, _matrices, lambda d, a, b: a[:, :-1] @ b[:-1], _ALL),
    Fault("GEMM: the same, terms of one sign", oracles.matmul, _one_sign, lambda d, a, b: a[:, :-1] @ b[:-1], _ALL),
    Fault("GEMM: a truncated result", oracles.matmul, _matrices, lambda d, a, b: _truncate(a @ b, d)),
    Fault("GEMM: fp16 results through bf16", oracles.matmul, _matrices, lambda d, a, b: _round(a @ b, BF16), (FP16,)),
    Fault("FP8 GEMM: 14-bit sums, never promoted", oracles.scaled_matmul, _fp8_matrices,
          lambda d, a, b, s, t: _accumulate(_blocks(a, b, 32), lambda total: to_bits(total, 14)) * s * t),
    Fault("FP8 GEMM: scales in 16 bits", oracles.scaled_matmul, _fp8_matrices,
          lambda d, a, b, s, t: a @ b * _round(s * t, d)),
    Fault("convolution: a 16-bit accumulator", functional.conv2d, _image, _narrow_convolution),
    Fault("convolution: TF32 for fp32", functional.conv2d, _image,
          lambda d, x, w: functional.conv2d(to_bits(x, 11), to_bits(w, 11)), (FP32,)),
    Fault("attention: a 16-bit accumulator", oracles.attention, _heads,
          functools.partial(flash, narrow="accumulator")),
    Fault("attention: a 16-bit denominator", oracles.attention, _heads,
          functools.partial(flash, narrow="denominator")),
    Fault("attention: 16-bit scores", oracles.attention, _heads, functools.partial(flash, narrow="scores")),
    Fault("attention: FP8 probabilities", oracles.attention, _heads, functools.partial(flash, narrow="fp8")),
    Fault("attention: a scale 1% off", oracles.attention, _heads, functools.partial(flash, scale=1.01), _ALL),
    Fault("attention: the last key dropped", oracles.attention, _heads,
          lambda d, q, k, v: flash(d, q, k[:, :-1], v[:, :-1]), _ALL),
    Fault("attention: a truncated result", oracles.attention, _heads, lambda d, *qkv: _truncate(flash(d, *qkv), d)),
    Fault("residual and RMSNorm: a truncated result", _residual_norm, _two_vectors,
          lambda d, *args: _truncate(_residual_norm(*args), d)),
    Fault("RMSNorm: a 16-bit sum", oracles.rms_norm, _weighted,
          lambda d, x, w: _rms(x, w, _narrow_sum(d, x.square()) / x.shape[-1])),
    Fault("RMSNorm: a 16-bit factor", oracles.rms_norm, _weighted,
          lambda d, x, w: x * _round((_mean_square(x) + 1e-6).rsqrt(), d) * w),
    Fault("RMSNorm: squares that overflow", oracles.rms_norm, functools.partial(_weighted, scale=100),
          lambda d, x, w: _rms(x, w, _mean(_round(x.square(), d))), (FP16,)),
    Fault("RMSNorm: eps 1e-5 for 1e-6", oracles.rms_norm, functools.partial(_weighted, scale=0.1),
          lambda d, x, w: oracles.rms_norm(x, w, 1e-5), _ALL),
    Fault("RMSNorm: eps outside the root", oracles.rms_norm, functools.partial(_weighted, scale=0.02),
          lambda d, x, w: x / (_mean_square(x).sqrt() + 1e-6) * w, _ALL),
    Fault("LayerNorm: divides by n - 1", oracles.layer_norm, _two_vectors,
          lambda d, x, w, b: _layer(x, w, b, _mean, lambda x: x.var(-1, keepdim=True)), _ALL),
    Fault("LayerNorm: the variance in one pass", oracles.layer_norm, functools.partial(_two_vectors, mean=300, scale=2),
          lambda d, x, w, b: _layer(x, w, b, _mean, lambda x: _mean_square(x) - _mean(x) ** 2), _ALL),
    Fault("LayerNorm: a 16-bit mean", oracles.layer_norm, functools.partial(_two_vectors, mean=2),
          lambda d, x, w, b: _layer(x, w, b, lambda x: _round(_mean(x), d), _variance)),
    Fault("softmax: a 16-bit sum", oracles.softmax, _wide_rows,
          lambda d, x: _softmax(x, total=functools.partial(_narrow_sum, d))),
    Fault("softmax: 16-bit exponentials", oracles.softmax, _wide_rows,
          lambda d, x: _softmax(x, exp=lambda x: _round(x.exp(), d))),
    Fault("softmax: log2(e) as 1.4427", oracles.softmax, _wide_rows,
          lambda d, x: _softmax(x, exp=lambda x: (x * 1.4427).exp2()), (FP32,)),
    Fault("softmax: no maximum subtracted", oracles.softmax, functools.partial(_rows, scale=40),
          lambda d, x: x.exp() / x.exp().sum(-1, keepdim=True), _ALL),
    Fault("log-softmax: the log of a rounded softmax", lambda x: x.log_softmax(-1), _wide_rows, _naive_log_softmax),
    Fault("GELU: the tanh form for the exact one", functional.gelu, _wide_rows,
          lambda d, x: functional.gelu(x, approximate="tanh"), _ALL),
    Fault("tanh: only 11 bits", torch.tanh, _rows, lambda d, x: to_bits(x.tanh(), 11), (BF16, FP32)),
    Fault("SwiGLU: a rounded activation", oracles.swiglu, _weighted, lambda d, a, b: _round(functional.silu(a), d) * b),
    Fault("SwiGLU: truncation, under `steps: dtype`", oracles.swiglu, _weighted,
          lambda d, a, b: _truncate(_truncate(functional.silu(a), d) * b, d), in_steps=True),
    Fault("softplus: log(1 + x) for log1p", functional.softplus, functools.partial(_rows, mean=-10, scale=2),
          lambda d, x: (1 + x.exp()).log(), _ALL),
    Fault("a product: fp16 subnormals flushed", torch.mul, functools.partial(_weighted, scale=1e-3),
          lambda d, x, w: functional.hardshrink(x * w, 2.0**-14), (FP16,)),
    Fault("a product: saturates in place of Inf", torch.mul, functools.partial(_weighted, scale=15000),
          lambda d, x, w: (x * w).clamp(-65504, 65504), (FP16,)),
    Fault("a sum of two: ties away from zero", torch.add, _weighted, lambda d, x, w: (x + w) * (1 + 2.0**-22)),
    Fault("RoPE: 16-bit angles", _rope, _angles, lambda d, x, f: _rope(x, f, lambda angles: _round(angles, d))),
    Fault("cumsum: a 16-bit carry", lambda x: x.cumsum(-1), _rows, _narrow_scan),
    Fault("scatter-add: 16-bit atomics", _scatter, _rows, _narrow_scatter),
    Fault("quantizer: truncates", oracles.quantize, _rows, lambda d, x: _codes(x, torch.trunc), _ALL),
    Fault("quantizer: a 16-bit scale", oracles.quantize, _rows, lambda d, x: _codes(x, scale=lambda s: _round(s, d))),
    Fault("quantizer: ties away from zero", lambda x: (x.float() * 4).round().to(torch.int8), _ties,
          lambda d, x: ((x * 4).abs() + 0.5).floor().copysign(x).to(torch.int8), _ALL),
)
# fmt: on


def as_kernel(function: Function, dtype: torch.dtype) -> Function:
    def kernel(*args: Tensor) -> Tensor:
        result = function(*(tensor.float() for tensor in args))
        return result.to(dtype) if result.is_floating_point() else result

    return kernel


def trials(fault: Fault, dice: Dice, is_faulty: bool = True) -> Iterator[Trial]:
    """In each dtype and size. Without the fault, the kernel is the oracle's formula in fp32."""
    for dtype in fault.dtypes:
        for size in fault.sizes:
            kernel = as_kernel(functools.partial(fault.wrong, dtype) if is_faulty else fault.oracle, dtype)
            declared = {"steps": dtype} if fault.in_steps else {}
            args = fault.draw(dice, dtype, size)
            yield Trial(fault.name, f"{name_of(dtype)}, {size}", kernel, fault.oracle, args, declared)
