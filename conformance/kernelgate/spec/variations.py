"""The axes `TENSOR.layout` and `TENSOR.values`, which vary one tensor and need no expression in the spec."""

import math
from collections.abc import Mapping
from typing import Any

# The first of each is the tensor as the spec describes it.
LAYOUTS = ("dense", "offset", "sliced", "transposed", "strided", "broadcast")
VALUES = (
    *("normal", "shifted", "large", "tiny", "same_sign", "clustered"),
    *("tied", "outliers", "zero_rows", "masked", "nonfinite"),
)
KINDS = {"layout": LAYOUTS, "values": VALUES}


def is_variation(name: str) -> bool:
    return "." in name


def default_of(name: str) -> str:
    return KINDS[name.partition(".")[2]][0]


def varied(axes: Mapping[str, Any]) -> dict[str, str]:
    """The axes that change a tensor, such as {"x.layout": "sliced"}."""
    return {name: kind for name, kind in axes.items() if is_variation(name) and kind != default_of(name)}


def plain(axes: Mapping[str, Any]) -> dict[str, Any]:
    """The other axes."""
    return {name: value for name, value in axes.items() if not is_variation(name)}


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[i + 1 :]) for i in range(len(shape)))


def strides_of(layout: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Dense ones, if the shape has too few dimensions for the layout."""
    dense = dense_strides(shape)
    if layout == "strided":
        return tuple(2 * stride for stride in dense)
    if layout == "broadcast":
        repeated = next((i for i, size in enumerate(shape) if size > 1), None)
        return tuple(0 if i == repeated else stride for i, stride in enumerate(dense))
    if len(shape) < 2:
        return dense
    *outer, rows, columns = shape
    if layout == "transposed":
        *outer_strides, column_stride, row_stride = dense_strides((*outer, columns, rows))
        return (*outer_strides, row_stride, column_stride)
    if layout == "sliced":
        # An odd pitch breaks vector loads. An aligned one keeps a kernel on its fast path, which may ignore strides.
        pitch = (columns + 2) | 1 if rows % 2 else (columns // 16 + 1) * 16
        return dense_strides((*outer, rows, pitch))
    return dense
