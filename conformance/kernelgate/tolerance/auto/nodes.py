"""Walk autograd's graph of an oracle. Steps go by the names of their nodes."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from kernelgate.tensors import torch_private

REARRANGING = ("View", "UnsafeView", "ReshapeAlias", "Expand", "Permute", "Transpose", "T", "Squeeze", "Unsqueeze")


def step_of(node: Any) -> str:
    return "" if node is None else str(node.name().partition("Backward")[0])


def first_input(node: Any) -> Any:
    """None for an input of the oracle."""
    return next((earlier for earlier, _ in node.next_functions if earlier is not None), None)


def largest_input(node: Any) -> Any:
    """The data, and not what is broadcast over it."""
    inputs = [earlier for earlier, _ in node.next_functions if earlier is not None]
    return max(inputs, key=lambda earlier: math.prod(torch_private.result_shape(earlier)), default=None)


def nodes_behind(outputs: Iterable[Any]) -> Iterator[Any]:
    pending, seen = [output.grad_fn for output in outputs if isinstance(output, Tensor)], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            yield node
