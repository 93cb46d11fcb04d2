"""Released kernels, each with the precision that it really has. Every function draws one case."""

import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.auto import oracles
from benchmarks.auto.trials import BF16, DEVICE, FP8, FP16, FP32, Dice, Trial, name_of

_DATA = ("normal", "normal", "one sign", "shifted", "outliers")


@contextmanager
def switches(tf32: bool = False, narrow_partial_sums: bool = False) -> Iterator[None]:
    """Afterwards all are off."""
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    matmul.allow_bf16_reduced_precision_reduction = matmul.allow_fp16_reduced_precision_reduction = narrow_partial_sums
    try:
        yield
    finally:
        matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        matmul.allow_bf16_reduced_precision_reduction = matmul.allow_fp16_reduced_precision_reduction = False


def cublas(dice: Dice) -> Trial:
    dtype, data = dice.pick(BF16, FP16, FP32), dice.pick(*_DATA, "one sign", "constant")
    m, n, k = dice.size(1, 256), dice.size(1, 256), dice.size(1, 65536, dice.pick(1, 8))
    a, b = dice.tensor(dtype, m, k, data=data), dice.tensor(dtype, n, k, data=data, scale=1 / 32).T
    b = dice.pick(b, b.contiguous())
    how = dice.pick("plain", "tf32") if dtype == FP32 else dice.pick("plain", "plain", "split-K in 16 bits", "to fp32")
    kernel: Callable[..., Tensor] = torch.mm
    if how == "to fp32" and DEVICE.type == "cuda":
        kernel = functools.partial(torch.mm, out_dtype=FP32)
    kernel = switches(how == "tf32", how == "split-K in 16 bits")(kernel)
    declared: dict[str, Any] = {"tf32": {"operands": "tf32"}, "split-K in 16 bits": {"steps": dtype}}
    detail = f"{name_of(dtype)} {m}x{n}x{k}, {data}, {how}"
    return Trial("cuBLAS", detail, kernel, oracles.matmul, (a, b), declared.get(how, {}))


def scaled_mm(dice: Dice) -> Trial:
    data, is_fast, by_row = dice.pick(*_DATA), dice.pick(False, True), dice.pick(False, True)
    m, n, k = dice.size(1, 256), dice.size(16, 256, 16), dice.size(16, 16384, 16)
    if data in ("one sign", "shifted"):  # 14-bit sums then lose 13% by 8,192 terms, which is too ill-conditioned
        k = min(k, 4096)
    dtype = BF16 if by_row else dice.pick(BF16, FP16, FP32)
    a, b = dice.tensor(FP8, m, k, data=data), dice.tensor(FP8, n, k, data=data).T
    shapes = ((m, 1), (1, n)) if by_row else ((), ())
    scales = [dice.tensor(FP32, *shape, data="one sign", scale=0.05) + 0.01 for shape in shapes]
    kernel = functools.partial(torch._scaled_mm, out_dtype=dtype, use_fast_accum=is_fast)
    detail = f"to {name_of(dtype)} {m}x{n}x{k}, {data}, fast {is_fast}, by row {by_row}"
    return Trial("FP8 _scaled_mm", detail, kernel, oracles.scaled_matmul, (a, b, *scales), {"sums": 14})


def convolution(dice: Dice) -> Trial:
    dtype, data, rank = dice.pick(BF16, FP16, FP32), dice.pick(*_DATA), dice.pick(1, 2, 2, 2, 3)
    is_tf32, is_transposed = dtype == FP32 and dice.pick(False, True), dice.pick(False, False, False, True)
    width, groups = dice.pick(1, 3, 3, 5), dice.pick(1, 1, 1, 4)
    inner, outer = (groups * dice.pick(1, 3, 8, 16, 64) for _ in range(2))
    sizes = [dice.size(width, {1: 512, 2: 32, 3: 8}[rank]) for _ in range(rank)]
    x = dice.tensor(dtype, dice.pick(1, 2), inner, *sizes, data=data)
    channels = (inner, outer // groups) if is_transposed else (outer, inner // groups)
    weight = dice.tensor(dtype, *channels, *[width] * rank, data=data, scale=1 / 16)
    if rank == 2 and dice.pick(False, True):
        x = x.contiguous(memory_format=torch.channels_last)
    function = getattr(functional, f"conv{'_transpose' if is_transposed else ''}{rank}d")
    formula = functools.partial(function, stride=dice.pick(1, 2), padding=width // 2, groups=groups)
    detail = f"{function.__name__} {name_of(dtype)} {list(x.shape)} by {list(weight.shape)}, {data}"
    # About one time in a hundred, cuDNN chooses an algorithm that stores partial results in the tensors' 16 bits.
    declared: dict[str, Any] = {"operands": "tf32"} if is_tf32 else {"steps": dtype}
    return Trial("cuDNN convolutions", detail, switches(is_tf32)(formula), formula, (x, weight), declared)


def _attention(backend: SDPBackend, title: str, dtypes: tuple[torch.dtype, ...], dice: Dice) -> Trial:
    dtype, data, scale = dice.pick(*dtypes), dice.pick(*_DATA), dice.pick(0.1, 1, 1, 3)
    if backend == SDPBackend.CUDNN_ATTENTION:  # it compiles for each shape
        heads, rows, columns, width = dice.pick(
            (2, 2, 77, 64), (2, 130, 130, 128), (1, 1024, 1024, 64), (4, 8, 4096, 128)
        )
    else:
        heads, rows, columns, width = dice.pick(1, 4), dice.size(1, 512), dice.size(1, 4096), dice.pick(32, 64, 128)
    is_causal = dice.pick(False, True) and columns <= 1024
    rows = columns if is_causal else rows
    q, k = (dice.tensor(dtype, 1, heads, length, width, scale=scale) for length in (rows, columns))
    v = dice.tensor(dtype, 1, heads, columns, width, data=data)
    kernel = sdpa_kernel(backend)(functools.partial(functional.scaled_dot_product_attention, is_causal=is_causal))
    detail = f"{name_of(dtype)} {heads}x{rows}x{columns}x{width}, scale {scale}, v {data}, causal {is_causal}"
    # In fp32 it splits each operand into two TF32 values, and adds their products on tensor cores.
    declared = {"operands": 21} if dtype == FP32 else {}
    return Trial(title, detail, kernel, functools.partial(oracles.attention, is_causal=is_causal), (q, k, v), declared)


def _rows(dice: Dice, dtype: torch.dtype, count: int, width: int, scale: float = 1) -> tuple[Tensor, str]:
    data = dice.pick(*_DATA)
    return dice.tensor(
        dtype, count, width, data=data, scale=scale
    ), f"{name_of(dtype)} {count}x{width}, {data} * {scale}"


def norm(dice: Dice) -> Trial:
    dtype, n = dice.pick(BF16, FP16, FP32), dice.size(4, 16384, dice.pick(1, 8))
    x, detail = _rows(dice, dtype, dice.size(1, 128), n, dice.pick(0.01, 1, 100))
    weight, bias = dice.tensor(dtype, n), dice.tensor(dtype, n)
    if dice.pick(False, True):
        kernel = functools.partial(functional.rms_norm, normalized_shape=(n,), eps=1e-6)
        return Trial("torch's norms", f"RMS {detail}", lambda x, w: kernel(x, weight=w), oracles.rms_norm, (x, weight))

    def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, (n,), weight, bias)

    oracle = dice.pick(layer_norm, oracles.layer_norm)
    return Trial("torch's norms", f"layer {detail}", layer_norm, oracle, (x, weight, bias))


def softmax(dice: Dice) -> Trial:
    x, detail = _rows(
        dice, dice.pick(BF16, FP16, FP32), dice.size(1, 32), dice.size(2, 65536), dice.pick(0.1, 1, 4, 20)
    )
    function = dice.pick(torch.softmax, torch.log_softmax)
    formula = functools.partial(function, dim=-1)
    return Trial("torch's softmax", f"{function.__name__} {detail}", formula, formula, (x,))


def cumsum(dice: Dice) -> Trial:
    dtype, dimension = dice.pick(BF16, FP16, FP32, FP32), dice.pick(0, 1)
    is_narrow = dtype != FP32 and dice.pick(False, True)  # on a GPU, torch then adds in that dtype
    x, detail = _rows(dice, dtype, dice.size(1, 32), dice.size(1, 128 if is_narrow else 32768))
    x = x if dimension else x.T.contiguous()
    formula = functools.partial(torch.cumsum, dim=dimension, dtype=dtype if is_narrow else FP32)
    declared = {"sums": dtype} if is_narrow else {}
    return Trial("torch's cumsum", f"{detail}, dim {dimension}", formula, formula, (x,), declared)


def _cross_entropy(x: Tensor, weight: Tensor) -> Tensor:
    return (x.logsumexp(-1) - x[:, 0]) * weight[0]


def _gelu_of_sum(x: Tensor, bias: Tensor) -> Tensor:
    return functional.gelu(x + bias)


def _layer_norm(x: Tensor, weight: Tensor) -> Tensor:
    return oracles.layer_norm(x, weight, weight)


def _weighted_softmax(x: Tensor, weight: Tensor) -> Tensor:
    return (x * weight).softmax(-1)


def _quantized(x: Tensor, weight: Tensor) -> Tensor:
    return oracles.quantize(x * weight)


@functools.cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, fullgraph=True, dynamic=False)


def _inductor(functions: tuple[Callable[..., Tensor], ...], dice: Dice) -> Trial:
    function = dice.pick(*functions)
    dtype, count, width = dice.pick((BF16, 33, 4096), (FP16, 64, 1000), (FP32, 7, 20000))
    x, detail = _rows(dice, dtype, count, width, dice.pick(0.1, 1, 4))
    args = (x, dice.tensor(dtype, width))
    return Trial("Inductor", f"{function.__name__} {detail}", _compiled(function), function, args)


def _liger(module: str, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name).apply
    return function


def liger(dice: Dice) -> Trial:
    dtype, n = dice.pick((BF16, 4096), (FP16, 1000), (FP32, 1000), (BF16, 96))
    x, detail = _rows(dice, dtype, dice.size(2, 64), n, dice.pick(0.1, 1, 4))
    other, weight = dice.tensor(dtype, *x.shape), dice.tensor(dtype, n)
    rms_norm, layer_norm = _liger("rms_norm", "LigerRMSNormFunction"), _liger("layer_norm", "LigerLayerNormFunction")
    in_steps = {"steps": dtype}  # these round the activation before they multiply
    choices: list[tuple[Any, ...]] = [
        ("RMSNorm", lambda x, w: rms_norm(x, w, 1e-6, 0.0, "gemma"), oracles.rms_norm, (x, weight)),
        ("Llama RMSNorm", lambda x, w: rms_norm(x, w, 1e-6, 0.0, "llama"), oracles.llama_rms_norm, (x, weight)),
        ("LayerNorm", lambda x, w, b: layer_norm(x, w, b, 1e-5), oracles.layer_norm, (x, weight, other[0])),
        ("softmax", _liger("softmax", "LigerSoftmaxFunction"), oracles.softmax, (x,)),
        ("SwiGLU", _liger("swiglu", "LigerSiLUMulFunction"), oracles.swiglu, (x, other), in_steps),
        ("GeGLU", _liger("geglu", "LigerGELUMulFunction"), oracles.geglu, (x, other), in_steps),
    ]
    title, *rest = dice.pick(*choices)
    return Trial("Liger", f"{title} {detail}", *rest)


_HALVES = (BF16, FP16)
# Each with its number of cases.
FAMILIES: dict[str, tuple[Callable[[Dice], Trial], int]] = {
    "inductor norms": (functools.partial(_inductor, (oracles.rms_norm, _layer_norm)), 150),
    "inductor softmax": (functools.partial(_inductor, (_weighted_softmax, _cross_entropy)), 150),
    "inductor others": (functools.partial(_inductor, (_gelu_of_sum, _quantized)), 150),
    "liger": (liger, 500),
    "cudnn attention": (functools.partial(_attention, SDPBackend.CUDNN_ATTENTION, "SDPA, cuDNN", _HALVES), 250),
    "flash attention": (functools.partial(_attention, SDPBackend.FLASH_ATTENTION, "SDPA, flash", _HALVES), 300),
    "efficient attention": (
        functools.partial(_attention, SDPBackend.EFFICIENT_ATTENTION, "SDPA, memory-efficient", (*_HALVES, FP32)),
        300,
    ),
    "cublas": (cublas, 1500),
    "convolution": (convolution, 500),
    "scaled_mm": (scaled_mm, 400),
    "norm": (norm, 500),
    "softmax": (softmax, 400),
    "cumsum": (cumsum, 300),
}
