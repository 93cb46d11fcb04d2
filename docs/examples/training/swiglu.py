"""SwiGLU, as an `autograd.Function` over two custom operators."""

import torch
from torch import Tensor


def oracle(a, b):
    return torch.nn.functional.silu(a) * b


@torch.library.custom_op("demo::swiglu", mutates_args=[])
def forward(a: Tensor, b: Tensor) -> Tensor:
    return (torch.nn.functional.silu(a.float()) * b).to(a.dtype).contiguous()


@torch.library.custom_op("demo::swiglu_backward", mutates_args=[])
def backward(dy: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    gate = a.float().sigmoid()
    da, db = dy * gate * b * (1 + a * (1 - gate)), dy * gate * a
    return da.to(a.dtype).contiguous(), db.to(b.dtype).contiguous()


forward.register_fake(lambda a, b: a.new_empty(a.shape))
backward.register_fake(lambda dy, a, b: (a.new_empty(a.shape), b.new_empty(b.shape)))


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(context, a, b):
        context.save_for_backward(a, b)
        return forward(a, b)

    @staticmethod
    def backward(context, dy):
        return backward(dy, *context.saved_tensors)


def kernel(a, b):
    return SwiGLU.apply(a, b)
