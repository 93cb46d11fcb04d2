"""Dot products of matching rows are `(a * b).sum(-1)`, however they are spelt.

torch takes some spellings through a matrix product, whose operands a kernel may round to 16 bits. But no factor of a
row's dot product serves twice, so tensor cores gain it nothing. A matrix product that merely has one row and one column
stays what it is, since its kernel serves the other shapes too.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_PRODUCTS = frozenset({torch.matmul, torch.bmm, Tensor.matmul, Tensor.bmm, Tensor.__matmul__})


class RowDots:
    """For one run. It must see every call."""

    def __init__(self) -> None:
        self._vectors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()  # made into matrices

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if function is torch.einsum and (total := _of_an_einsum(*args)) is not None:
            return total
        if function in _PRODUCTS and not kwargs and self._are_a_row_and_a_column(args):
            return (args[0] * args[1].mT).sum(-1, keepdim=True)
        result = function(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and isinstance(result, Tensor) and self._makes_vectors(args[0], result):
            self._vectors[id(result)] = result
        return result

    def _makes_vectors(self, x: Tensor, result: Tensor) -> bool:
        if result.dim() < 3 or 1 not in result.shape[-2:] or result.numel() != x.numel():
            return False
        return id(x) in self._vectors or (result.dim() == x.dim() + 1 and 1 not in x.shape[-2:])

    def _are_a_row_and_a_column(self, args: Any) -> bool:
        are_vectors = len(args) == 2 and all(id(x) in self._vectors for x in args)
        return are_vectors and args[0].shape[-2] == 1 and _match(args[0], args[1].mT)


def _match(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and a.is_floating_point()


def _of_an_einsum(equation: Any, *operands: Any) -> Tensor | None:
    """None unless it has two operands, with the same subscripts."""
    operands = tuple(operands[0]) if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    if not isinstance(equation, str) or len(operands) != 2:
        return None
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    first, _, second = inputs.partition(",")
    if sorted(first) != sorted(second) or any(first.count(letter) > 1 for letter in first.replace("...", "")):
        return None
    a, b = operands[0], torch.einsum(f"{second}->{first}", operands[1])
    return torch.einsum(f"{first}->{output if arrow else '...'}", a * b) if _match(a, b) else None
