"""A backward pass may read a result that was saved in 16 bits, as softmax's and attention's do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from kernelgate.tensors import torch_private
from kernelgate.tolerance.auto.nodes import step_of

# Steps, by the names of their nodes in autograd's graph, whose derivative is computed from their own result.
_IN_ATTENTION_OR_A_LOSS = ("Softmax", "LogSoftmax", "SafeSoftmax", "Exp")
_AS_THE_LAST_STEP = ("Sigmoid", "Tanh", "Sqrt", "Rsqrt", "Reciprocal", "Expm1", "Logsumexp", "LinalgVectorNorm", "Elu")
_PASSED_OVER = ("ToCopy", "View", "UnsafeView", "Clone", "Squeeze", "Unsqueeze")


class SavedResults:
    """For one followed run. A cast there is exact in the exact run, and adds one rounding's noise in the others."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.steps = dtype, set(_IN_ATTENTION_OR_A_LOSS)

    @contextmanager
    def rounded(self) -> Iterator[None]:
        with torch.autograd.graph.saved_tensors_hooks(_pack, self._unpack):
            yield

    def note_output(self, output: Any) -> None:
        node = output.grad_fn if isinstance(output, Tensor) else None
        while step_of(node) in _PASSED_OVER:
            node = node.next_functions[0][0]  # type: ignore[union-attr]
        self.steps |= {step_of(node)}.intersection(_AS_THE_LAST_STEP)
        if node is not None and step_of(node) == "Softmax":
            node.register_hook(self._round_product)

    def _round_product(self, gradients: Any, upstream: Any) -> tuple[Tensor]:
        """torch's softmax on a GPU stores the product of its result and the upstream gradient, in their dtype."""
        result, dim = torch_private.result_of_running_softmax()
        product = result.double() * upstream[0]
        error = (product.to(self.dtype).double() - product).nan_to_num(0, 0, 0)
        error = error - (result * error.sum(dim, keepdim=True)).nan_to_num(0, 0, 0)  # it is summed as stored, too
        return ((gradients[0] + error).to(gradients[0].dtype),)

    def _unpack(self, packed: tuple[Tensor, str]) -> Tensor:
        tensor, step = packed
        return (
            tensor.double().to(self.dtype).to(tensor.dtype)
            if step in self.steps and not tensor.is_complex()
            else tensor
        )


def _pack(tensor: Tensor) -> tuple[Tensor, str]:
    """With these hooks autograd does not see a saved tensor being overwritten, so the values are copied."""
    return tensor.detach().clone(), step_of(tensor.grad_fn)
