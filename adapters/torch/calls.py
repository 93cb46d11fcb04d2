"""torch's own kernels, under the standard specs' argument names."""

import torch
from torch import Tensor
from torch.nn import functional


def gemm(a: Tensor, b: Tensor, bias: Tensor | None, allow_tf32: bool) -> Tensor:
    usual, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, allow_tf32
    try:
        if bias is None:
            return a @ b
        return torch.addmm(bias, a, b) if a.dim() == 2 else torch.baddbmm(bias, a, b)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = usual


def scaled_gemm(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, scaling: str, dtype: torch.dtype) -> Tensor:
    if scaling == "block":  # cuBLAS wants both by columns, and b's columns padded to 16 bytes
        blocks = len(scale_b)
        scale_a = scale_a.T.contiguous().T
        scale_b = functional.pad(scale_b.T, (0, -blocks % 4)).contiguous()[:, :blocks].T
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=dtype)


def grouped_gemm(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    return functional.grouped_mm(a, b, offs=offsets)


def grouped_gemm_with_dense_gradient(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    y = grouped_gemm(a, b, offsets)
    if y.requires_grad:
        y.register_hook(lambda upstream: upstream.clone(memory_format=torch.contiguous_format))
    return y


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, reduction: str) -> Tensor:
    return functional.cross_entropy(
        logits, target, ignore_index=ignore_index, label_smoothing=label_smoothing, reduction=reduction
    )


def route(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    weights, indices = logits.softmax(-1, dtype=torch.float32).topk(k, sorted=False)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, indices.int()


def sample(logits: Tensor, k: int, p: float) -> Tensor:
    """With torch's own generator, which a graph can replay."""
    best, tokens = logits.float().topk(k)
    chances = best.softmax(-1)
    if p < 1:
        chances = chances.masked_fill(chances.cumsum(-1) - chances >= p, 0)
    return tokens.gather(1, torch.multinomial(chances, 1))[:, 0]
