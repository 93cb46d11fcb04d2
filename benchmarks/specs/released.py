"""Two of torch's kernels, and their formulas."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

# By default torch lets cuBLAS add up partial sums in 16 bits, which a spec would have to declare.
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def cublas(a: Tensor, b: Tensor) -> Tensor:
    return torch.mm(a, b)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores: Tensor = q @ k.mT * q.shape[-1] ** -0.5
    return scores.softmax(-1) @ v


def flash(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)
