"""Deformable convolution v4, forward, on floats and on int8. dcnv4.cu states the contract."""

import ctypes
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.cuda import Source

from ..contracts import FLOATS, cdiv, dense, require
from .common import C_TYPES, launch_threads

SOURCE = Source(Path(__file__).with_suffix(".cu"))


class _Window(NamedTuple):
    kernel: int
    pad: int
    stride: int = 1
    dilation: int = 1

    def axis(self, size: int) -> "ctypes.Array[ctypes.c_int]":
        """The kernel's Axis."""
        require(min(self.kernel, self.stride, self.dilation) > 0 <= self.pad, "the window's sizes must be positive")
        require(size + 2 * self.pad <= 2**24, "coordinates are fp32, so a padded side is limited to 2^24")
        out_size = (size + 2 * self.pad - self.dilation * (self.kernel - 1) - 1) // self.stride + 1
        require(out_size >= 0, "the window is larger than the padded image")
        return (ctypes.c_int * 6)(size, out_size, self.kernel, self.stride, self.pad, self.dilation)


def _forward(
    value: Tensor,
    offset_mask: Tensor,
    windows: tuple[_Window, _Window],
    group: int,
    group_channels: int,
    offset_scale: float,
    remove_center: bool = False,
    gain: float = 1.0,
) -> Tensor:
    require(min(group, group_channels) > 0, "group and group_channels must be positive")
    rows, columns = (window.axis(size) for window, size in zip(windows, value.shape[1:3], strict=True))
    pitch = cdiv(3 * group * (windows[0].kernel * windows[1].kernel - remove_center), 8) * 8
    offset_dtype = torch.float16 if value.dtype == torch.int8 else value.dtype
    offset_mask = dense("offset_mask", offset_mask, [offset_dtype], [len(value), rows[1], columns[1], pitch])
    out = value.new_empty(len(value), rows[1], columns[1], group * group_channels)
    vector = 16 // value.itemsize
    width = vector if group_channels % vector == 0 == value.data_ptr() % 16 else 1
    index = "int" if value.shape[1:].numel() < 2**29 else "i64"  # with room for corners outside the image
    name = f"dcnv4<{C_TYPES[value.dtype]}, {C_TYPES[offset_dtype]}, {width}, {index}>"
    scalars = (group, group_channels, pitch, remove_center, float(offset_scale), float(gain))
    launch_threads(SOURCE, name, out.numel() // width, value, offset_mask, out, rows, columns, *scalars)
    return out


def dcnv4_forward(
    value: Tensor,
    offset_mask: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    group_channels: int,
    offset_scale: float,
    im2col_step: int,
    remove_center: int,
) -> Tensor:
    """`im2col_step` has no effect."""
    value = dense("value", value, FLOATS, [None, None, None, group * group_channels])
    windows = _Window(kernel_h, pad_h, stride_h, dilation_h), _Window(kernel_w, pad_w, stride_w, dilation_w)
    return _forward(value, offset_mask, windows, group, group_channels, offset_scale, bool(remove_center))


def dcnv4_int8_forward(
    value: Tensor,
    offset_mask: Tensor,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
    group: int,
    group_channels: int,
    offset_scale: float,
    value_scale: float,
    output_scale: float,
) -> Tensor:
    require(output_scale > 0, f"output_scale must be positive, not {output_scale}")
    value = dense("value", value, [torch.int8], [None, None, None, group * group_channels])
    windows = _Window(kernel_h, pad_h), _Window(kernel_w, pad_w)
    return _forward(value, offset_mask, windows, group, group_channels, offset_scale, gain=value_scale / output_scale)
