"""Recurrent layers in plain steps. torch would hand them whole to cuDNN, oneDNN or a fused cell."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from kernelgate.model.errors import OracleError
from kernelgate.tensors import torch_private


def layers(name: str, *args: Any) -> Any:
    """A packed batch has its lengths as the second argument."""
    is_packed = isinstance(args[1], Tensor) and args[1].dtype == torch.int64
    dropout, is_training = args[5 + is_packed : 7 + is_packed]
    if dropout and is_training:
        raise OracleError("its recurrent layers drop values at random. Put the module in eval mode")
    formula = torch_private.decomposition(getattr(getattr(torch.ops.aten, name), "data" if is_packed else "input"))
    assert formula
    with torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None):
        return formula(*args)


def lstm_cell(
    x: Tensor, state: list[Tensor], w_x: Tensor, w_h: Tensor, b_x: Tensor | None = None, b_h: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    enter, forget, new, leave = (linear(x, w_x, b_x) + linear(state[0], w_h, b_h)).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * memory.tanh(), memory


def gru_cell(
    x: Tensor, state: Tensor, w_x: Tensor, w_h: Tensor, b_x: Tensor | None = None, b_h: Tensor | None = None
) -> Tensor:
    reset_x, keep_x, new_x = linear(x, w_x, b_x).chunk(3, -1)
    reset_h, keep_h, new_h = linear(state, w_h, b_h).chunk(3, -1)
    new = (new_x + (reset_x + reset_h).sigmoid() * new_h).tanh()
    return (state - new) * (keep_x + keep_h).sigmoid() + new


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.lstm_cell: lstm_cell,
    torch.gru_cell: gru_cell,
    **{getattr(torch, name): functools.partial(layers, name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
}
