"""Walk autograd's graph of an oracle. Steps go by the names of their nodes."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

REARRANGING = ("View", "UnsafeView", "ReshapeAlias", "Expand", "Permute", "Transpose", "T", "Squeeze", "Unsqueeze")


def step_of(node: Any) -> str:
    return "" if node is None else str(node.name().partition("Backward")[0])


def first_input(node: Any) -> Any:
    """None for an input of the oracle."""
    return next((earlier for earlier, _ in node.next_functions if earlier is not None), None)


def nodes_behind(outputs: Iterable[Any]) -> Iterator[Any]:
    pending, seen = [output.grad_fn for output in outputs if isinstance(output, Tensor)], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            yield node
