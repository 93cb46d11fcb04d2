"""Composite operators, spelt out in plain steps so that cancellation inside them shows.

torch has such a formula for most operators. These are the common ones, for which torch's are slow or hide a step.
Each has the signature of the operator that it is named after.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kernelgate.tolerance.auto import recurrent
from kernelgate.tolerance.auto.shadows import is_float

Dimensions = int | Sequence[int] | None


def _largest(x: Tensor, dim: Any) -> Tensor:
    """What to subtract before exp."""
    return x.amax(dim, keepdim=True) if x.numel() else x.sum(dim, keepdim=True)


def softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    weights = (x - _largest(x, dim)).exp()
    return (weights / weights.sum(dim, keepdim=True)).contiguous()


def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return x.softmax(dim).masked_fill((x == -math.inf).all(dim, keepdim=True), 0)


def softmax_gradient(gradient: Tensor, weights: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    """Fused attention finds the weighted mean from its output, so even with one key it does not cancel exactly.

    The shift and the factors undo each other. They only give that mean roundings of its own, at the usual size.
    """
    shift = gradient.nan_to_num(0, 0, 0).abs().mean(list(range(-min(gradient.dim(), 2), 0)), keepdim=True) * 4
    root = torch.full_like(shift, 3).rsqrt()
    return weights * (gradient - ((weights * gradient).sum(dim, keepdim=True) + shift) * root * root * 3 + shift)


def log_softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    largest = _largest(x, dim)
    return (x - (largest + (x - largest).exp().sum(dim, keepdim=True).log())).contiguous()


def logsumexp(x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    largest = _largest(x, dim).nan_to_num(math.nan, 0, 0)
    total = (x - largest).exp().sum(dim, keepdim)
    return total.log() + largest.view(total.shape)


def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())


def mean(x: Tensor, dim: Dimensions = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    total = x.sum(dim, keepdim)  # type: ignore[arg-type]
    return total / (x.numel() // max(total.numel(), 1))


def var_mean(
    x: Tensor, dim: Dimensions = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    centre = x.mean(dim, keepdim=True)  # type: ignore[arg-type]
    squares = (x - centre).abs().square().sum(dim, keepdim)  # type: ignore[arg-type]
    count = x.numel() // max(squares.numel(), 1) - (1 if correction is None else correction)
    return squares / max(count, 0), centre.view(squares.shape)


def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    dims = list(range(-len(shape), 0))
    centre = x.mean(dims, keepdim=True)
    centred = x - centre
    scale = (centred.square().mean(dims, keepdim=True) + eps).rsqrt()
    y = centred * scale if weight is None else centred * scale * weight
    return (y if bias is None else y + bias).contiguous(), centre, scale


def layer_norm_gradients(
    gradient: Tensor, x: Tensor, shape: Sequence[int], centre: Tensor, scale: Tensor, weight: Any, _: Any, wanted: Any
) -> tuple[Tensor | None, ...]:
    """As torch finds them on a CPU. It takes the mean out of each sum afterwards, which cancels more."""
    dims = list(range(-len(shape), 0))
    weighted = gradient if weight is None else gradient * weight
    mean = weighted.mean(dims, keepdim=True)
    slope = (mean * centre - (weighted * x).mean(dims, keepdim=True)) * scale * scale
    return (
        ((weighted - mean + slope * (x - centre)) * scale).contiguous() if wanted[0] else None,
        (gradient * ((x - centre) * scale)).sum_to_size(shape) if wanted[1] else None,
        gradient.sum_to_size(shape).clone() if wanted[2] else None,
    )


def product(a: Tensor, b: Tensor, out_dtype: torch.dtype) -> Tensor:
    return a @ b


def addmm(
    bias: Tensor, a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None, beta: float = 1, alpha: float = 1
) -> Tensor:
    product = a @ b if alpha == 1 else alpha * (a @ b)
    return product if beta == 0 else (product + (bias if beta == 1 else beta * bias)).contiguous()


def addbmm(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


def scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None = None, *_: Any) -> Any:
    """With scales by tensor or by row."""
    if not is_float(a.dtype):  # packed 4-bit values
        return NotImplemented
    if a_scale.shape[1:] not in ((), (1,)) or b_scale.shape[:-1] not in ((), (1,)) or a_scale.numel() > max(len(a), 1):
        return NotImplemented
    product = a @ b * a_scale * b_scale
    return product if bias is None else product + bias


def scaled_mm_with_recipes(a: Tensor, b: Tensor, *options: Any) -> Any:
    """Recipes 0 and 1 are by tensor and by row."""
    a_scales, a_recipes, _, b_scales, b_recipes, _, bias = options[:7]
    is_plain = all(list(recipes) in ([0], [1]) for recipes in (a_recipes, b_recipes))
    return scaled_mm(a, b, a_scales[0], b_scales[0], bias) if is_plain else NotImplemented


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, *_: Any) -> Any:
    """`offs` gives the end of each group. What lies past the last is undefined in torch, and zero here."""
    if bias is not None or offs is None:
        return a @ b if bias is None else NotImplemented
    ends = offs.tolist()
    groups = list(enumerate(map(slice, [0, *ends], ends)))
    if a.dim() == b.dim():
        return torch.stack([a[:, group] @ b[group] for _, group in groups])
    if a.dim() == 2:
        return torch.cat([*(a[group] @ b[i] for i, group in groups), a.new_zeros(len(a) - ends[-1], b.shape[2])])
    return torch.cat([*(a[i] @ b[:, group] for i, group in groups), a.new_zeros(a.shape[1], b.shape[1] - ends[-1])], 1)


def cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(a[..., :, None, :] - b[..., None, :, :], p, -1)  # type: ignore[no-any-return]


def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The last three results are for a backward pass, which is not followed."""
    bags = torch.bucketize(torch.arange(len(indices), device=indices.device), offsets, right=True) - 1
    count = len(offsets) - include_last_offset
    kept = (indices != padding_idx) & (bags < count)
    rows = table[indices] if per_sample_weights is None else table[indices] * per_sample_weights[:, None]
    places = bags[kept, None].expand(-1, table.shape[1])
    how = ("sum", "mean", "amax")[mode]
    result = table.new_zeros(count, table.shape[1]).scatter_reduce(0, places, rows[kept], how, include_self=False)
    return result, bags, bags, bags


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum()


def mv(a: Tensor, b: Tensor) -> Tensor:
    return torch.mm(a, b[:, None])[:, 0]


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    y = input * (input.square().mean(list(range(-len(normalized_shape), 0)), keepdim=True) + eps).rsqrt()
    return y if weight is None else (y * weight).to(input.dtype)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (max(query.shape[-1], 1) ** -0.5 if scale is None else scale)
    if is_causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -math.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    weights = safe_softmax(scores, -1) if attn_mask is not None else scores.softmax(-1)
    return torch.dropout(weights, dropout_p, True).to(value.dtype) @ value


# By the name of the operator that reaches torch's dispatcher.
OPERATORS: dict[str, Callable[..., Any]] = {
    "_softmax": softmax,
    "_softmax_backward_data": softmax_gradient,
    "_safe_softmax": safe_softmax,
    "_log_softmax": log_softmax,
    "logsumexp": logsumexp,
    "silu": silu,
    "gelu": gelu,
    "mean": mean,
    "var_mean": var_mean,
    "var": lambda *args, **kwargs: var_mean(*args, **kwargs)[0],
    "std": lambda *args, **kwargs: var_mean(*args, **kwargs)[0].sqrt(),
    "native_layer_norm": layer_norm,
    "native_layer_norm_backward": layer_norm_gradients,
    "mm": product,
    "bmm": product,
    "addmm": addmm,
    "addmv": addmm,
    "baddbmm": addmm,
    "addbmm": addbmm,
    "_scaled_mm": scaled_mm,
    "_scaled_mm_v2": scaled_mm_with_recipes,
    "_grouped_mm": grouped_mm,
    "_cdist_forward": cdist,
    "_embedding_bag": embedding_bag,
    "_embedding_bag_forward_only": embedding_bag,
    "dot": dot,
    "mv": mv,
}

# These never reach it whole: torch first chooses among fused kernels, or adds casts that the oracle did not write.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.rms_norm: rms_norm,
    torch.nn.functional.rms_norm: rms_norm,
    torch.nn.functional.scaled_dot_product_attention: attention,
    **recurrent.FUNCTIONS,
}
