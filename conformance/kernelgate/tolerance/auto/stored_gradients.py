"""Where a backward pass may store a gradient in 16 bits on its way to an input.

One place is a cast, whose rounding autograd makes in both passes. The other is where an oracle repeats an input, as for
grouped heads: a kernel may store each copy's gradient before it adds them.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from kernelgate.tensors import torch_private
from kernelgate.tolerance.auto.nodes import REARRANGING, first_input, nodes_behind, step_of

_REPEATING = ("Expand", "Repeat", "Index", "IndexSelect")
_KEEPING_VALUES = (*REARRANGING, "ToCopy", "Clone", "Slice", "Select")


def allow_stored_gradients(outputs: Iterable[Any], dtype: torch.dtype) -> None:
    """For one followed run, between its two passes. `dtype` is that in which a kernel may store a gradient."""
    for node in nodes_behind(outputs):
        if step_of(node) in _REPEATING and _repeats_an_input(node):
            node.register_prehook(functools.partial(_stored, dtype))
        elif step_of(node) == "ToCopy" and (narrow := torch_private.result_dtype(node)).itemsize == 2:
            node.register_prehook(functools.partial(_stored, narrow))


def _repeats_an_input(node: Any) -> bool:
    source = first_input(node)
    if math.prod(torch_private.result_shape(node)) <= math.prod(torch_private.result_shape(source)):
        return False
    while step_of(source) in _KEEPING_VALUES:
        source = first_input(source)
    return first_input(source) is None


def _stored(dtype: torch.dtype, gradients: Any) -> tuple[Tensor] | None:
    [gradient] = gradients
    return None if gradient is None or gradient.is_complex() else (gradient.double().to(dtype).to(gradient.dtype),)
