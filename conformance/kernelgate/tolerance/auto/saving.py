"""A backward pass may read a result that was saved in 16 bits, as softmax's and attention's do.

It may also read an output that the forward pass went on to use unrounded, such as a norm's sum with the residual.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.tensors import torch_private
from kernelgate.tolerance.auto.nodes import first_input, step_of

# Steps, by the names of their nodes in autograd's graph, whose derivative is computed from their own result.
_IN_ATTENTION_OR_A_LOSS = ("Softmax", "LogSoftmax", "SafeSoftmax", "Exp", "Exp2")
_AS_THE_LAST_STEP = ("Sigmoid", "Tanh", "Sqrt", "Rsqrt", "Reciprocal", "Expm1", "Logsumexp", "LinalgVectorNorm", "Elu")
_PASSED_OVER = ("ToCopy", "View", "UnsafeView", "Clone", "Squeeze", "Unsqueeze")
_ERROR = "kernelgate.error"  # in the metadata of a cast whose result is an output: what storing that changes


class _Saved(NamedTuple):
    values: Tensor
    step: str
    cast: dict[str, Any]  # the metadata of the cast to 16 bits that it comes from, as it is or centred


class SavedResults:
    """For one followed run. A cast there is exact in the exact run, and adds one rounding's noise in the others."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.steps = dtype, set(_IN_ATTENTION_OR_A_LOSS)

    @contextmanager
    def rounded(self) -> Iterator[None]:
        with torch.autograd.graph.saved_tensors_hooks(_pack, self._unpack):
            yield

    def note_output(self, output: Any) -> None:
        node: Any = output.grad_fn if isinstance(output, Tensor) else None
        if _is_narrow_cast(node):
            node.metadata[_ERROR] = self._error_of_storing(output.detach().double())
        while step_of(node) in _PASSED_OVER:
            node = node.next_functions[0][0]
        self.steps |= {step_of(node)}.intersection(_AS_THE_LAST_STEP)
        if node is not None and step_of(node) == "Softmax":
            node.register_hook(self._round_product)

    def _round_product(self, gradients: Any, upstream: Any) -> tuple[Tensor]:
        """torch's softmax on a GPU stores the product of its result and the upstream gradient, in their dtype."""
        result, dim = torch_private.result_of_running_softmax()
        error = self._error_of_storing(result.double() * upstream[0])
        error = error - (result * error.sum(dim, keepdim=True)).nan_to_num(0, 0, 0)  # it is summed as stored, too
        return ((gradients[0] + error).to(gradients[0].dtype),)

    def _unpack(self, saved: _Saved) -> Tensor:
        values, error = saved.values, saved.cast.get(_ERROR)
        if error is not None and values.dtype.itemsize > 2:
            return values.double().add(error).to(values.dtype)
        if saved.step in self.steps and not values.is_complex():
            return values.double().to(self.dtype).to(values.dtype)
        return values

    def _error_of_storing(self, values: Tensor) -> Tensor:
        return (values.to(self.dtype).double() - values).nan_to_num(0, 0, 0)


def _pack(tensor: Tensor) -> _Saved:
    """With these hooks autograd does not see a saved tensor being overwritten, so the values are copied."""
    node = tensor.grad_fn
    if step_of(node) == "Sum" and step_of(first_input(node)) in ("Exp", "Exp2"):  # a softmax that is written out
        node = first_input(node)
    return _Saved(tensor.detach().clone(), step_of(node), _narrow_cast(tensor.grad_fn))


def _narrow_cast(node: Any) -> dict[str, Any]:
    """Its metadata, since a saved tensor that held a node would keep the graph alive."""
    while step_of(node) in ("ToCopy", "Sub") and not _is_narrow_cast(node):
        node = node.next_functions[0][0]
    return node.metadata if _is_narrow_cast(node) else {}


def _is_narrow_cast(node: Any) -> bool:
    return step_of(node) == "ToCopy" and torch_private.result_dtype(node).itemsize == 2
