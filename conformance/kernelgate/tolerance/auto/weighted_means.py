"""Fused attention finds one term of its backward pass in another way than autograd does, and rounds otherwise.

For y = P @ V, where each row of P is a softmax, the gradient of the scores is P * (dP - mean). Autograd sums that
weighted mean as P * dP. A fused kernel sums it as y * dy, from the y that it stored. The two agree only up to rounding,
and their difference is added here to the gradient of the scores. In the exact run it vanishes.
"""

import functools
from collections.abc import Iterable
from typing import Any

import torch

from kernelgate.tensors import torch_private
from kernelgate.tolerance.auto.nodes import REARRANGING, first_input, largest_input, nodes_behind, step_of

# Steps, by the names of their nodes in autograd's graph.
_PRODUCTS = ("Mm", "Bmm")
_SOFTMAXES = ("Softmax", "SafeSoftmax")
_ELEMENTWISE = ("ToCopy", "Clone", "MaskedFill", "Where", "NanToNum", "Div", "Mul")
_NORMALIZING = ("Sub", "LogSoftmax")  # before an `exp`


def allow_means_from_outputs(outputs: Iterable[Any], dtype: torch.dtype) -> None:
    """For one followed run, between its two passes. `dtype` is that in which a kernel may store y."""
    for node in nodes_behind(outputs):
        if step_of(node) in _PRODUCTS:
            for position, (operand, _) in enumerate(node.next_functions):
                if way := _way_to_scores(operand):
                    node.register_hook(functools.partial(_add_difference, way, position, dtype))


def _way_to_scores(node: Any) -> list[Any]:
    """The steps from a product's operand back to the one that takes the scores. Empty if it is no softmax."""
    way = []
    while step_of(node) in REARRANGING + _ELEMENTWISE:
        way.append(node)
        node = largest_input(node)
    if step_of(node) == "Exp" and step_of(before := first_input(node)) in _NORMALIZING:
        return [*way, before]
    return [*way, node] if step_of(node) in (*_SOFTMAXES, "Exp", "Exp2") else []


def _add_difference(way: list[Any], position: int, dtype: torch.dtype, gradients: Any, upstream: Any) -> None:
    """A hook on the product. `position` says which of its operands is P."""
    operands = torch_private.operands_of_running_product()
    if operands is None or gradients[position] is None:
        return
    weights, keys = operands[position], -1 - position
    stored = (operands[0] @ operands[1]).double().to(dtype).to(weights.dtype)
    difference = (weights * gradients[position]).sum(keys, keepdim=True) - (stored * upstream[0]).sum(
        keys, keepdim=True
    )
    extra = (weights * (difference / weights.sum(keys, keepdim=True))).nan_to_num(0, 0, 0)
    for node in way:
        if step_of(node) in REARRANGING:
            if extra.shape != torch_private.result_shape(node):  # a step between has broadcast it
                return
            extra = node(extra)

    def add(of_scores: Any, _: Any) -> Any:
        first = of_scores[0]
        return (
            (first + extra.to(first.dtype), *of_scores[1:])
            if first is not None and first.shape == extra.shape
            else None
        )

    way[-1].register_hook(add)
