"""Softmax and SwiGLU."""

from torch import Tensor


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """A kernel may round the activation, as two calls of torch would."""
    wide = gate.float()
    return (wide * wide.sigmoid()).to(gate.dtype) * up
