"""RMSNorm of a sum, as an autograd.Function over two custom operators."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelgate.cuda import Source

SOURCE = Source(Path(__file__).with_suffix(".cu"))
BLOCK = 32


def launch(name: str, threads: int, *arguments: Any) -> None:
    if threads:
        SOURCE.launch(name, -(-threads // BLOCK), BLOCK, *arguments)


def forward_outputs(x: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    sums, scales = x.new_empty(x.shape, dtype=torch.float32), x.new_empty(x.shape[0], dtype=torch.float32)
    return x.new_empty(x.shape), x.new_empty(x.shape), sums, scales


def backward_outputs(dy: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return dy.new_empty(dy.shape), dy.new_empty(dy.shape[1])


@torch.library.custom_op("add_norm::forward", mutates_args=[])
def forward(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    outputs = forward_outputs(x)
    launch("forward", len(x), x.contiguous(), residual.contiguous(), weight.contiguous(), *outputs, *x.shape, eps)
    return outputs


@torch.library.custom_op("add_norm::backward", mutates_args=[])
def backward(dy: Tensor, dtotal: Tensor, sums: Tensor, scales: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    dy, dtotal = dy.contiguous(), dtotal.contiguous()
    dx, dweight = backward_outputs(dy)
    launch("of_weight", len(dweight), dy, sums, scales, dweight, *dy.shape)
    launch("of_inputs", len(dx), dy, dtotal, sums, scales, weight.contiguous(), dx, *dy.shape)
    return dx, dweight


forward.register_fake(forward_outputs)
backward.register_fake(backward_outputs)


class AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        y, total, sums, scales = forward(x, residual, weight, eps)
        context.save_for_backward(sums, scales, weight)
        return y, total

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        dx, dweight = backward(*upstream, *context.saved_tensors)
        return dx, dx, dweight, None


def add_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    y, total = AddNorm.apply(x, residual, weight, eps)
    return y, total
