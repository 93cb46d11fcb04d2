"""Make Triton's interpreter treat bfloat16 as a GPU does. It truncates, and computes with the bits as integers."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch


def mended() -> AbstractContextManager[object]:
    """Covers casts, arithmetic, comparisons and `tl.dot`. Does nothing unless the interpreter is loaded."""
    triton: Any = sys.modules.get("triton.runtime.interpreter")
    builder: Any = getattr(triton, "InterpreterBuilder", None)
    if not all(hasattr(builder, name) for name in ("cast_impl", "binary_op", "create_dot")):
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

    return mock.patch.multiple(
        builder,
        cast_impl=in_float32(cast, lambda _, to: to.scalar == narrow),
        binary_op=in_float32(builder.binary_op, lambda left, *_: left.dtype.scalar == narrow),
        create_dot=in_float32(builder.create_dot, lambda *_: False),
    )
