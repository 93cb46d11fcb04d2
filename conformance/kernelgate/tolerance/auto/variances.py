"""A norm's backward pass leaves out one term that autograd computes, and so rounds otherwise.

A variance does not depend on the mean that was subtracted, as the centred values add up to zero. Kernels rely on that.
Autograd follows the mean too, and so cancels an error of the mean that a kernel keeps. That term is taken back here.
In the exact run it vanishes.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from kernelgate.tensors import torch_private
from kernelgate.tolerance.auto.nodes import first_input, nodes_behind, step_of


def allow_fixed_means(outputs: Iterable[Any]) -> None:
    """For one followed run, between its two passes."""
    for total in nodes_behind(outputs):
        if step_of(total) in ("Mean", "Sum") and _is_square(square := first_input(total)):
            centring = first_input(square)
            if (dims := _centred_dims(centring)) and dims == torch_private.reduced_dims(total):
                _take_back(square, centring, dims)


def _is_square(node: Any) -> bool:
    if step_of(node) == "Mul":
        return bool(node.next_functions[1:] == node.next_functions[:1])
    return step_of(node) == "Pow" and torch_private.number_argument(node, "exponent") == 2


def _centred_dims(node: Any) -> list[int]:
    """Those of `x - x.mean(dims, keepdim=True)`. Empty for any other step."""
    if step_of(node) != "Sub" or torch_private.number_argument(node, "alpha") != 1:
        return []
    x, (mean, _) = node.next_functions
    if step_of(mean) != "Mean" or mean.next_functions != (x,):
        return []
    keeps_dims = len(torch_private.result_shape(mean)) == len(torch_private.result_shape(node))
    return torch_private.reduced_dims(mean) if keeps_dims else []


def _take_back(square: Any, centring: Any, dims: list[int]) -> None:
    shares: list[Tensor] = []

    def note(gradients: Any, _: Any) -> None:
        shares.extend(gradient.mean(dims, keepdim=True) for gradient in gradients if gradient is not None)

    def add(gradients: Any, _: Any) -> Any:
        return None if gradients[0] is None else (sum(shares, gradients[0]), gradients[1])

    square.register_hook(note)
    centring.register_hook(add)
