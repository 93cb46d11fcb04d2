"""Recurrent layers in plain steps. torch would hand them whole to cuDNN, oneDNN or a fused cell."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout, linear

State = Sequence[Tensor]  # the hidden values, and then an LSTM's memory
Cell = Callable[[Tensor, Tensor, State], State]  # takes the gates' parts from the input and from the hidden values


def _lstm(from_x: Tensor, from_hidden: Tensor, state: State) -> State:
    enter, forget, new, leave = (from_x + from_hidden).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * memory.tanh(), memory


def _gru(from_x: Tensor, from_hidden: Tensor, state: State) -> State:
    (reset_x, keep_x, new_x), (reset, keep, new) = from_x.chunk(3, -1), from_hidden.chunk(3, -1)
    new = (new_x + (reset_x + reset).sigmoid() * new).tanh()
    return ((state[0] - new) * (keep_x + keep).sigmoid() + new,)


def _one_step(
    cell: Cell, x: Tensor, state: Any, w_x: Tensor, w_hidden: Tensor, b_x: Any = None, b_hidden: Any = None
) -> Any:
    is_single = isinstance(state, Tensor)
    state = [state] if is_single else state
    state = cell(linear(x, w_x, b_x), linear(state[0], w_hidden, b_hidden), state)
    return state[0] if is_single else state


def _one_direction(
    cell: Cell, rows: Tensor, counts: list[int], state: State, weights: list[Tensor], is_reversed: bool
) -> tuple[Tensor, State]:
    """`counts` has the rows of each time step. Sequences that it has none for keep their state."""
    projection = weights[-1] if len(weights) % 2 else None
    b_x, b_hidden = weights[2:4] if len(weights) > 3 else (None, None)
    order, outputs = slice(None, None, -1 if is_reversed else 1), []
    for from_x in linear(rows, weights[0], b_x).split(counts)[order]:
        active = [part[: len(from_x)] for part in state]
        hidden, *memory = cell(from_x, linear(active[0], weights[1], b_hidden), active)
        outputs.append(hidden if projection is None else linear(hidden, projection))
        parts = zip((outputs[-1], *memory), state, strict=True)
        state = [new if len(new) == len(old) else torch.cat([new, old[len(new) :]]) for new, old in parts]
    return torch.cat(outputs[order]), state


def _layers(cell: Cell, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """A packed batch has its counts as the second argument, and no `batch_first` as the last."""
    is_packed = isinstance(args[0], Tensor) and args[0].dtype == torch.int64
    first, weights, _, depth, rate, is_training, is_bidirectional = args[is_packed : 7 + is_packed]
    first = [first] if isinstance(first, Tensor) else first
    is_batch_first, directions = not is_packed and args[7], 1 + is_bidirectional
    x = x.transpose(0, 1) if is_batch_first else x
    rows, counts = (x, args[0].tolist()) if is_packed else (x.flatten(0, 1), [x.shape[1]] * len(x))
    each, last = len(weights) // (depth * directions), list[State]()
    for layer in range(depth):
        rows, outputs = dropout(rows, rate, is_training) if layer and is_training else rows, []
        for index in range(layer * directions, (layer + 1) * directions):
            own, state = weights[index * each : (index + 1) * each], [part[index] for part in first]
            output, final = _one_direction(cell, rows, counts, state, own, is_reversed=bool(index % directions))
            outputs.append(output)
            last.append(final)
        rows = torch.cat(outputs, -1)
    rows = rows if is_packed else rows.unflatten(0, x.shape[:2])
    return rows.transpose(0, 1) if is_batch_first else rows, *map(torch.stack, zip(*last, strict=True))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.lstm_cell: functools.partial(_one_step, _lstm),
    torch.gru_cell: functools.partial(_one_step, _gru),
    torch.lstm: functools.partial(_layers, _lstm),
    torch.gru: functools.partial(_layers, _gru),
    torch.rnn_tanh: functools.partial(_layers, lambda from_x, from_hidden, _: [(from_x + from_hidden).tanh()]),
    torch.rnn_relu: functools.partial(_layers, lambda from_x, from_hidden, _: [(from_x + from_hidden).relu()]),
}
