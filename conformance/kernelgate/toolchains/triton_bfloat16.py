"""Make Triton's interpreter treat bfloat16 as a GPU does. It truncates, and computes with the bits as integers."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import numpy as np
import torch

_ARITHMETIC = ("unary_op", "binary_op", "create_fma")


def mended() -> AbstractContextManager[object]:
    """Does nothing unless the interpreter is loaded."""
    triton: Any = sys.modules.get("triton.runtime.interpreter")
    builder: Any = getattr(triton, "InterpreterBuilder", None)
    if not all(hasattr(builder, name) for name in ("cast_impl", "create_dot", "create_atomic_rmw", *_ARITHMETIC)):
        return nullcontext()
    from unittest import mock  # which is slow to import

    narrow, wide = triton.tl.bfloat16, triton.tl.float32

    def widened(value: Any) -> Any:
        if not (isinstance(value, triton.TensorHandle) and value.dtype.scalar == narrow):
            return value
        return triton.TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), wide)

    def rounded(value: Any) -> Any:
        return triton.TensorHandle(torch.tensor(value.data).bfloat16().view(torch.uint16).numpy(), narrow)

    def in_float32(method: Callable[..., Any], is_narrow: Callable[..., bool]) -> Callable[..., Any]:
        def call(self: Any, *arguments: Any) -> Any:
            result = method(self, *map(widened, arguments))
            return rounded(result) if is_narrow(*arguments) and result.data.dtype == np.float32 else result

        return call

    def cast(self: Any, value: Any, to: Any, original: Any = builder.cast_impl) -> Any:
        return original(self, value, wide if to.scalar == narrow else to)

    def reduce(self: Any, tensors: Any, original: Any = triton.ReduceOps.apply_impl) -> Any:
        if len(tensors) != 1 or tensors[0].dtype != narrow:
            return original(self, tensors)
        result = original(self, (self.to_tensor(widened(tensors[0].handle).data, wide),))
        result = result[0] if isinstance(result, list) else result
        return self.to_tensor(rounded(result.handle).data.reshape([*map(int, result.shape)]), narrow)

    def atomic(self: Any, how: Any, to: Any, values: Any, mask: Any, *rest: Any) -> Any:
        """Lanes may share an address, so they add one by one. Programs never overlap here."""
        if values.dtype.scalar != narrow or how.name != "FADD":
            return usual_atomic(self, how, to, values, mask, *rest)
        old = np.zeros_like(values.data)
        for lane in map(tuple, np.argwhere(mask.data)):
            place = np.ctypeslib.as_array((ctypes.c_uint16 * 1).from_address(int(to.data[lane])))
            old[lane] = place[0]
            a, b = (triton.TensorHandle(each, narrow) for each in (place, values.data[lane][None]))
            place[:] = self.create_fadd(a, b).data
        return triton.TensorHandle(old, narrow)

    def is_first_narrow(first: Any, *_: Any) -> bool:
        return bool(first.dtype.scalar == narrow)

    usual_atomic, patches = builder.create_atomic_rmw, ExitStack()
    mends: dict[str, Any] = {name: in_float32(getattr(builder, name), is_first_narrow) for name in _ARITHMETIC}
    mends["cast_impl"] = in_float32(cast, lambda _, to: to.scalar == narrow)
    mends["create_dot"] = in_float32(builder.create_dot, lambda *_: False)
    patches.enter_context(mock.patch.multiple(builder, create_atomic_rmw=atomic, **mends))
    patches.enter_context(mock.patch.object(triton.ReduceOps, "apply_impl", reduce))
    return patches
