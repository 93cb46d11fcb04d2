"""Lay out a kernel's arguments as an array of pointers to them."""

import ctypes
import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

Dimensions = tuple[int, int, int]


class Arguments:
    """A tensor or None is a pointer. An int, a bool or a float takes its parameter's size. Others give their bytes."""

    def __init__(self, values: Sequence[Any], sizes: Sequence[int]) -> None:
        if len(values) != len(sizes):
            raise TypeError(f"the kernel takes {len(sizes)} arguments, not {len(values)}")
        rooms = [size + -size % 16 for size in sizes]  # any type is aligned at a multiple of 16
        packed = b"".join(map(bytes.ljust, map(_pack, values, sizes), rooms))
        self.buffer = ctypes.create_string_buffer(packed + bytes(32))  # a tiny one would lie in the object, unaligned
        starts = accumulate(rooms, initial=ctypes.addressof(self.buffer))
        self.pointers = (ctypes.c_void_p * (len(values) + 1))(*starts)


def _pack(value: Any, size: int) -> bytes:
    if value is None or isinstance(value, torch.Tensor):
        packed = struct.pack("P", 0 if value is None else value.data_ptr())
    elif isinstance(value, int):
        packed = value.to_bytes(size, "little", signed=value < 2 ** (8 * size - 1))
    elif isinstance(value, float):
        packed = bytes(ctypes.c_double(value) if size == 8 else ctypes.c_float(value))
    else:
        packed = bytes(memoryview(value))
    if len(packed) != size:
        raise TypeError(f"a {type(value).__name__} cannot be passed to a parameter of {size} bytes")
    return packed
