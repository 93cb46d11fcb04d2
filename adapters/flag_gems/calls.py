"""FlagGems' kernels, under the standard specs' argument names. None replaces an operator of torch."""

from typing import Any

import flag_gems
import torch
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Any:
    return flag_gems.rms_norm(x, weight.shape, weight, eps)


def add_rms_norm(x: Tensor, weight: Tensor, residual: Tensor, eps: float) -> Any:
    return flag_gems.fused_add_rms_norm(x.clone(), residual.clone(), weight.shape, weight, eps)


class _LayerNorm(torch.autograd.Function):
    """Its two operators, joined as torch joins those that they replace."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Any:
        y, mean, scale = flag_gems.layer_norm(x, weight.shape, weight, bias, eps)
        context.save_for_backward(x, mean, scale, weight, bias)
        return y

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        x, mean, scale, weight, bias = context.saved_tensors
        wanted = context.needs_input_grad[:3]
        return *flag_gems.layer_norm_backward(upstream[0], x, weight.shape, mean, scale, weight, bias, wanted), None


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Any:
    return _LayerNorm.apply(x, weight, bias, eps)


class _Softmax(torch.autograd.Function):
    """Likewise."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Any:
        context.save_for_backward(y := flag_gems.softmax(x, -1))
        return y

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        [y] = context.saved_tensors
        return flag_gems.softmax_backward(upstream[0], y, -1, y.dtype)


def softmax(x: Tensor) -> Any:
    return _Softmax.apply(x)


def swiglu(gate: Tensor, up: Tensor) -> Any:
    return flag_gems.silu_and_mul(gate, up)


def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, reduction: str) -> Any:
    return flag_gems.cross_entropy_loss(logits, target, None, reduction, ignore_index, label_smoothing)


def route(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    weights = logits.new_empty(len(logits), k, dtype=torch.float32)
    indices, sources = (torch.empty_like(weights, dtype=torch.int32) for _ in range(2))
    flag_gems.topk_softmax(weights, indices, sources, logits, renormalize)
    return weights, indices


def gemm(a: Tensor, b: Tensor, bias: Tensor | None) -> Any:
    return flag_gems.mm(a, b) if bias is None else flag_gems.addmm(bias, a, b)


def scaled_gemm(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, dtype: torch.dtype) -> Any:
    return flag_gems.w8a8_block_fp8_matmul(a, b.T, scale_a, scale_b.T, [128, 128], dtype)


def quantize(x: Tensor, group_size: int, use_ue8m0: bool, quant_dtype: torch.dtype) -> Any:
    return flag_gems.per_token_group_quant_fp8(x, group_size, dtype=quant_dtype, scale_ue8m0=use_ue8m0)


def act_quant(x: Tensor, group_size: int, use_ue8m0: bool) -> Any:
    return flag_gems.act_quant_triton(x, group_size, "ue8m0" if use_ue8m0 else None)
