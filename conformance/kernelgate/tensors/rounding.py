"""Conversions that round exactly once, and distances in steps of a dtype."""

import torch
from torch import Tensor

from kernelgate.tensors.bits import bits

PACKED = torch.float4_e2m1fn_x2  # two codes in a byte; treated as that byte
_WITHOUT_INF = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu)


def is_integer(dtype: torch.dtype) -> bool:
    return dtype == PACKED or not (dtype.is_floating_point or dtype.is_complex)


def has_infinity(dtype: torch.dtype) -> bool:
    return not is_integer(dtype) and dtype not in _WITHOUT_INF


def integer_range(dtype: torch.dtype) -> tuple[int, int]:
    if dtype == torch.bool:
        return 0, 1
    limits = torch.iinfo(torch.uint8 if dtype == PACKED else dtype)
    return limits.min, limits.max


def widen(tensor: Tensor) -> Tensor:
    """The values in float64 or complex128."""
    if tensor.dtype in (PACKED, torch.bool):
        tensor = tensor.view(torch.uint8)
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def round_once(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The nearest values of `dtype`, ties to even. Integers, and floats with no Inf, saturate."""
    if tensor.dtype == dtype:
        return tensor
    if dtype.is_complex:
        parts = torch.view_as_real(tensor.to(torch.complex128))
        return torch.view_as_complex(round_once(parts, dtype.to_real()).contiguous())
    if dtype == PACKED:
        return round_once(tensor, torch.uint8).view(PACKED)
    if is_integer(dtype):
        if is_integer(tensor.dtype) and dtype.itemsize == 8:
            return tensor.to(dtype)  # float64 would lose digits
        low, high = integer_range(dtype)
        return widen(tensor).round().clamp(low, high if high < 2**53 else high - high // 2**53).to(dtype)
    if dtype.itemsize >= 4:
        return tensor.to(dtype)
    # torch narrows through float32, which would round twice.
    exact_in_single = tensor.dtype.itemsize < 4 or tensor.dtype == torch.float32
    single = tensor.float() if exact_in_single else _single_to_odd(widen(tensor))
    if dtype in _WITHOUT_INF:  # versions of torch differ on overflow
        single = single.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
    return single.to(dtype)


def round_toward_zero(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """For float64 values, and a real float dtype with a sign."""
    nearest = round_once(tensor, dtype)
    has_overshot = widen(nearest).abs() > tensor.abs()
    words = bits(nearest).squeeze(-1)
    return (words - has_overshot.to(words.dtype)).view(dtype)


def from_numbers(numbers: tuple[float, ...], dtype: torch.dtype) -> Tensor:
    if is_integer(dtype) and dtype.itemsize == 8:
        return torch.tensor(numbers, dtype=dtype)
    return round_once(torch.tensor(numbers, dtype=torch.float64), dtype)


def _to_odd(nearest: Tensor, error: Tensor) -> Tensor:
    """Turn round-to-nearest into round-to-odd, given exact - nearest.

    The odd last bit records that something was lost, so that rounding again, to a format at
    least two bits narrower, equals rounding the exact value (Boldo and Melquiond, 2008).
    """
    inexact = (error > 0) | (error < 0)  # false for NaN
    overshot = inexact & (error.signbit() != nearest.signbit())
    words = bits(nearest).squeeze(-1)
    return ((words - overshot.to(words.dtype)) | inexact).view(nearest.dtype)


def _single_to_odd(double: Tensor) -> Tensor:
    single = double.float()
    return _to_odd(single, double - single.double())


def fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`a * b + c` on float32 tensors, rounded once."""
    product, addend = a.double() * b.double(), c.double()  # 48 bits: exact
    total = product + addend
    part = total - product  # Knuth's two-sum gives the addition's exact error
    error = (product - (total - part)) + (addend - part)
    return _to_odd(total, error).float()


def _ordinal(tensor: Tensor) -> Tensor:
    """Integers in the order of the values, with neighbours one apart and both zeros at 0."""
    words = bits(tensor).squeeze(-1).long()
    top = 8 * tensor.dtype.itemsize - 1
    if tensor.dtype == torch.uint64:
        return words ^ -(2**63)
    if tensor.dtype in (PACKED, torch.bool, torch.float8_e8m0fnu):
        return words
    if is_integer(tensor.dtype):
        return tensor.long()
    magnitude = words & (2**top - 1)
    return torch.where(magnitude == words, magnitude, -magnitude)


def steps_between(a: Tensor, b: Tensor) -> Tensor:
    """How many steps of their dtype lie between finite values, as float64."""
    if a.is_complex():
        return steps_between(torch.view_as_real(a), torch.view_as_real(b)).amax(-1)
    first, second = _ordinal(a), _ordinal(b)
    distance = (torch.maximum(first, second) - torch.minimum(first, second)).double()
    return torch.where(distance < 0, distance + 2.0**64, distance)


def neighbour(tensor: Tensor, toward: Tensor) -> Tensor:
    """The next value of the tensor's dtype in the direction of the float64 `toward`, as float64."""
    values = widen(tensor)
    if is_integer(tensor.dtype):
        return values + (toward - values).sign()
    words = bits(tensor).squeeze(-1)
    outward = (values == 0) | ((toward > values) == (values > 0))
    magnitude = widen(torch.where(outward, words + 1, words - 1).view(tensor.dtype)).abs()
    return magnitude.copysign(torch.where(values == 0, toward, values))
