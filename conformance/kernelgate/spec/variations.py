"""The axes `TENSOR.layout` and `TENSOR.values`, which vary one tensor and need no expression in the spec."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

# The first of each is the tensor as the spec describes it.
LAYOUTS = ("dense", "offset", "sliced", "transposed", "strided", "broadcast", "far", "other_width")
VALUES = (
    *("normal", "shifted", "large", "tiny", "same_sign", "clustered"),
    *("tied", "outliers", "zero_rows", "masked", "nonfinite"),
)
VALUES_ON_REQUEST = ("partly_masked", "high", "low", "vanishing", "ascending")  # a spec has to name these
MIXTURES = ("mixed", "mixed_nonfinite")  # each row has one of the domain's kinds: the finite ones, or the others
KINDS = {"layout": LAYOUTS, "values": (*VALUES, *VALUES_ON_REQUEST, *MIXTURES)}
NOT_FINITE = ("masked", "partly_masked", "nonfinite", "mixed_nonfinite")  # kinds of values
NAN = "nan"  # what an implementation `lacks` if a NaN need not reach its outputs
INDEX_DTYPES = ("int32", "int64")  # which `other_width` swaps
MOST_FAR_ROWS = 64  # each takes a page of a device's memory
VARIANTS = 6  # forms of one kind. A listed case has the first, and one that the engine chose has any


def is_variation(name: str) -> bool:
    return "." in name


def default_of(name: str) -> str:
    return KINDS[name.partition(".")[2]][0]


def varied(axes: Mapping[str, Any]) -> dict[str, str]:
    """The axes that change a tensor, such as {"x.layout": "sliced"}."""
    return {name: kind for name, kind in axes.items() if is_variation(name) and kind != default_of(name)}


def varied_layouts(axes: Mapping[str, Any]) -> dict[str, str]:
    return {name: kind for name, kind in varied(axes).items() if name.endswith(".layout")}


def plain(axes: Mapping[str, Any]) -> dict[str, Any]:
    """The other axes."""
    return {name: value for name, value in axes.items() if not is_variation(name)}


def mixed_from(mixture: str, kinds: Iterable[str], dtype: str | None) -> tuple[str, ...]:
    """Of the kinds that a domain has, those that make up one of the MIXTURES."""
    fit = (kind for kind in kinds if kind in VALUES[1:] and (kind != "masked" or "float8" not in str(dtype)))
    return tuple(kind for kind in fit if (kind in NOT_FINITE) == (mixture in NOT_FINITE))


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[i + 1 :]) for i in range(len(shape)))


def offset_of(variant: int, itemsize: int) -> int:
    """In elements. A kernel may test an address for 4 or 8 bytes, and then load 16."""
    return max((1, 4, 8)[variant % 3] // itemsize, 1)


def strides_of(layout: str, shape: tuple[int, ...], variant: int) -> tuple[int, ...]:
    """Dense ones, if the shape has too few dimensions for the layout."""
    dense, rank = dense_strides(shape), len(shape)
    if layout == "strided":
        return tuple(2 * stride for stride in dense)
    if layout == "broadcast":
        long_ones = [i for i, size in enumerate(shape) if size > 1] or [0]
        return tuple(0 if i == long_ones[variant % len(long_ones)] else stride for i, stride in enumerate(dense))
    if rank < 2:
        return dense
    if layout == "transposed":
        return _in_order(shape, _orders(rank)[variant % len(_orders(rank))])
    # An odd pitch breaks vector loads. An aligned one keeps a kernel on its fast path, which may ignore strides.
    inner = rank - 1 if variant % 3 < 2 else 1  # the gap follows each row, or each index of the first dimension
    slab = dense[inner - 1]
    pitch = (slab + 2) | 1 if variant % 2 == 0 else (slab // 16 + 1) * 16
    return (*dense_strides((*shape[:inner], pitch))[:-1], *dense[inner:])


def far_dimension(shape: tuple[int, ...], variant: int) -> int | None:
    """The one along which the layout `far` spreads a tensor. None if none will do."""
    fit = [i for i, size in enumerate(shape[:-1]) if 1 < size <= MOST_FAR_ROWS]
    return fit[variant % len(fit)] if fit and all(shape) else None


def _orders(rank: int) -> list[list[int]]:
    """Of dimensions in memory: the last two swapped; the two before, as heads and tokens are; and channels last."""
    order = list(range(rank))
    last_two = [*order[:-2], order[-1], order[-2]]
    if rank < 3:
        return [last_two]
    return [last_two, [*order[:-3], order[-2], order[-3], order[-1]], [0, *order[2:], 1]]


def _in_order(shape: tuple[int, ...], order: list[int]) -> tuple[int, ...]:
    strides = dict(zip(order, dense_strides(tuple(shape[i] for i in order)), strict=True))
    return tuple(strides[i] for i in range(len(shape)))
