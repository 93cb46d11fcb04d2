"""The arrays of numpy, JAX and CuPy as tensors, and back. They share their memory wherever the library allows."""

import functools
import importlib
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from kernelgate.tensors.bits import bits, name_of
from kernelgate.tensors.trees import map_leaves

_LIBRARIES = {"numpy": "numpy", "jax": "jax", "jaxlib": "jax", "cupy": "cupy"}  # by the package of an array's class


def library_of(value: Any) -> str | None:
    """None unless it is an array of numbers."""
    library = _LIBRARIES.get(type(value).__module__.partition(".")[0])
    is_an_array = library and hasattr(value, "__dlpack__")
    return library if is_an_array and isinstance(vars(torch).get(value.dtype.name), torch.dtype) else None


def as_tensor(value: Any) -> Any:
    """Anything but an array stays as it is."""
    match library_of(value):
        case None:
            return value
        case "numpy":
            if not value.flags.writeable or not value.dtype.isnative or min(value.strides, default=0) < 0:
                value = value.astype(value.dtype.newbyteorder("="))
            if value.dtype.type.__module__ != "numpy":  # numpy exports none of ml_dtypes, such as bfloat16
                return torch.from_numpy(value.view(f"i{value.itemsize}")).view(getattr(torch, value.dtype.name))
            return torch.from_numpy(value)
        case "jax":
            value.block_until_ready()
    return from_dlpack(value)


def _as_array(tensor: Tensor, library: str) -> Any:
    tensor = tensor.detach()
    if library == "numpy" and tensor.is_floating_point() and not hasattr(np, name := name_of(tensor.dtype)):
        return bits(tensor).squeeze(-1).numpy().view(getattr(importlib.import_module("ml_dtypes"), name))
    if library == "numpy":
        return tensor.numpy()
    if library == "jax":  # its arrays have no strides
        return importlib.import_module("jax.dlpack").from_dlpack(tensor.contiguous())
    return importlib.import_module(library).from_dlpack(tensor)


def on_tensors(function: Callable[..., Any], library: str) -> Callable[..., Any]:
    """A function of that library's arrays, as one that takes and returns tensors."""

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        given: dict[int, tuple[Tensor, Any]] = {}

        def to_array(_: str, leaf: Any) -> Any:
            if isinstance(leaf, Tensor) and id(leaf) not in given:
                given[id(leaf)] = leaf, _as_array(leaf, library)
            return given[id(leaf)][1] if id(leaf) in given else leaf

        def to_tensor(_: str, leaf: Any) -> Any:
            own = (tensor for tensor, array in given.values() if array is leaf)
            return next(own, as_tensor(np.asarray(leaf) if isinstance(leaf, np.generic) else leaf))

        # Otherwise CuPy would work on a stream of its own.
        cupy = importlib.import_module("cupy") if library == "cupy" else None
        with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream) if cupy else nullcontext():
            args, kwargs = map_leaves(to_array, "", (args, kwargs), records=True)
            return map_leaves(to_tensor, "", function(*args, **kwargs), records=True)

    return call
