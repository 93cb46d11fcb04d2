"""Draw a tensor's values. They are made on the host, so that every device sees the same data."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from kernelgate.engine.data.values import transformed
from kernelgate.model.errors import SpecError
from kernelgate.spec.plans import TensorPlan
from kernelgate.tensors.bits import bits, name_of
from kernelgate.tensors.rounding import PACKED, from_numbers, integer_range, is_integer, neighbour, round_once, widen

# A larger tensor is made on its device, of randomly rotated copies of this many values. The length
# is prime and the rotations differ, so no stride or wrapped index finds the same data again.
POOL = 1_048_573


def is_random(plan: TensorPlan) -> bool:
    return bool(plan.values) or not plan.fill or plan.fill[0] not in ("zeros", "values")


def fill(plan: TensorPlan, seed: int, device: torch.device) -> Tensor:
    """The result must not be written to."""
    assert plan.shape is not None and plan.dtype
    dtype: torch.dtype = getattr(torch, plan.dtype)
    if plan.values:
        normal = fill(replace(plan, dtype="float32", fill=None, values=None), seed, device)
        return transformed(plan, normal, dtype, seed)
    name, arguments = plan.fill or ("bits" if is_integer(dtype) else "normal", ())
    count = math.prod(plan.shape)
    if not is_random(plan):
        pattern = _pattern(repr(arguments), arguments or (0,), dtype, device)
        words = pattern if count == len(pattern) else pattern.repeat(-(-count // len(pattern)), 1)[:count]
        return words.view(dtype).view(plan.shape)
    random = np.random.default_rng(seed)
    real = dtype.to_real() if dtype.is_complex else dtype
    count *= dtype.itemsize // real.itemsize
    try:
        pool = _FILLS[name](random, min(count, POOL), real, *arguments)
    except ValueError as error:
        raise SpecError(plan.place, str(error)) from None
    if 0 < count <= POOL and real == dtype != PACKED:
        return pool.view(plan.shape).to(device)
    words = bits(pool)[:, 0].to(device)
    if count > POOL:
        rotations = torch.from_numpy(random.choice(POOL, -(-count // POOL), replace=False)).to(device)
        words = words.repeat(2).unfold(0, POOL, 1)[rotations].view(-1)[:count]
    return words.view(dtype).view(plan.shape) if count else torch.empty(plan.shape, dtype=dtype, device=device)


def quick_fill(plan: TensorPlan, seed: int, device: torch.device) -> Tensor:
    """As `fill`, but normal values are drawn on the device: many times faster, and not the same everywhere."""
    if plan.fill or plan.values or plan.dtype not in ("float32", "float16", "bfloat16") or device.type != "cuda":
        return fill(plan, seed, device)
    generator = torch.Generator(device).manual_seed(seed)
    return torch.randn(plan.shape or (), generator=generator, dtype=getattr(torch, plan.dtype), device=device)


@functools.lru_cache(64)
def _pattern(_: str, values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The first argument tells 0.0 from -0.0, which are equal as keys."""
    return bits(from_numbers(values, dtype)).to(device)


def _round(values: Tensor, dtype: torch.dtype) -> Tensor:
    # Random values may round twice, which is quicker.
    return round_once(values.float() if dtype.itemsize < 4 else values, dtype)


def _normal(random: Generator, count: int, dtype: torch.dtype, mean: float = 0, std: float = 1) -> Tensor:
    return _round(torch.from_numpy(random.normal(mean, std, count)), dtype)


def _uniform(random: Generator, count: int, dtype: torch.dtype, low: float = 0, high: float = 1) -> Tensor:
    if is_integer(dtype):
        kind = np.uint64 if dtype == torch.uint64 else np.int64
        return round_once(torch.from_numpy(random.integers(int(low), int(high), count, kind)), dtype)
    share = random.random(count)
    values = torch.from_numpy(low * (1 - share) + high * share)
    return _round(values.clamp(*_inner_ends(low, high, dtype)), dtype)


@functools.lru_cache(256)
def _inner_ends(low: float, high: float, dtype: torch.dtype) -> tuple[float, float]:
    """The least and the greatest value of `dtype` in [low, high). Rounding alone could reach `high`."""
    ends = torch.tensor([low, high], dtype=torch.float64)
    rounded = round_once(ends.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max), dtype)
    inward = neighbour(rounded, torch.tensor([math.inf, -math.inf], dtype=torch.float64)).tolist()
    first, last = widen(rounded).tolist()
    first, last = first if first >= low else inward[0], last if last < high else inward[1]
    if not first <= last:
        raise ValueError(f"{name_of(dtype)} has no value in [{low}, {high})")
    return first, last


def _bits(random: Generator, count: int, dtype: torch.dtype) -> Tensor:
    words = random.bit_generator.random_raw(count * dtype.itemsize // 8 + 1)
    data = torch.from_numpy(words.view(np.uint8))
    return (data & 1 if dtype == torch.bool else data).view(dtype)[:count]


@functools.cache
def _edge_values(dtype: torch.dtype) -> Tensor:
    if is_integer(dtype):
        low, high = integer_range(dtype)
        near = {low, low + 1, -2, -1, 0, 1, 2, high // 2, high // 2 + 1, high - 1, high}
        return from_numbers(tuple(sorted(value for value in near if low <= value <= high)), dtype)
    limits = torch.finfo(dtype)
    least = limits.tiny * limits.eps
    extremes = [0, least, 3 * least, limits.tiny - least, limits.tiny, limits.max / 2, limits.max]
    near_one = [1 - limits.eps / 2, 1, 1 + limits.eps]
    whole_ties = [0.5, 1.5, 2.5, 3.5, 126.5, 127.5, 128.5, 255.5]
    # Ties and limits of the narrower floats: 4-bit, 8-bit and 16-bit.
    float_ties = [0.25, 0.75, 1.25, 1.75, 5, *(1 + odd * 2.0**-p for p in (3, 4, 8, 11, 24) for odd in (1, 3))]
    narrower = [6, 448, 464, 65504, 65520, 2.0**-10, 2.0**-24, 2.0**-25]
    sizes = [size for size in extremes + near_one + whole_ties + float_ties + narrower if size <= limits.max]
    return from_numbers(tuple(sign * size for size in sizes for sign in (1.0, -1.0)), dtype)


def _edges(random: Generator, count: int, dtype: torch.dtype) -> Tensor:
    values = bits(_edge_values(dtype))[:, 0]
    order = random.permutation(max(count, len(values)))[:count] % len(values)  # each value, if there is room
    return values[torch.from_numpy(order)].view(dtype)


def _nonfinite(random: Generator, count: int, dtype: torch.dtype) -> Tensor:
    """Few enough that some rows of a matrix stay finite."""
    values = random.normal(size=count)
    places = random.choice(count, min(count, max(3, math.isqrt(count) // 4)), replace=False)
    values[places] = np.resize([math.nan, math.inf, -math.inf], len(places))
    return _round(torch.from_numpy(values), dtype)


_FILLS: dict[str, Callable[..., Tensor]] = {
    "normal": _normal,
    "uniform": _uniform,
    "bits": _bits,
    "edges": _edges,
    "nonfinite": _nonfinite,
}
