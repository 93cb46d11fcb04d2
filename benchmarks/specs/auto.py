"""torch's own kernels, and their formulas."""

from torch import Tensor
from torch.nn import functional


def reference(x: Tensor, w: Tensor, operation: str) -> Tensor:
    x, w = x.float(), w.float()
    if operation == "matmul":
        return x @ w
    if operation == "rms_norm":
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w[0, 0, 0]
    return (x @ w.mT / 8).softmax(-1) @ w


def kernel(x: Tensor, w: Tensor, operation: str) -> Tensor:
    if operation == "matmul":
        return x @ w
    if operation == "rms_norm":
        return functional.rms_norm(x, [64], w[0, 0, 0], 1e-6)
    return functional.scaled_dot_product_attention(x, w, w)
