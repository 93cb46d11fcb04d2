"""Small mistakes in Triton. `*_mixed` also has legitimate 16-bit steps."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from benchmarks.mistakes import Call


def _by_rows(jitted: Any, reduces: bool = False) -> Callable[..., Tensor]:
    """Launch one program for each row of the first argument."""

    def kernel(x: Tensor, *rest: Tensor) -> Tensor:
        rows, n = x.shape
        out = x.new_empty((rows,) if reduces else (rows, n))
        jitted[(rows,)](out, *(t.contiguous() for t in (x, *rest)), n, triton.next_power_of_2(n))
        return out

    return kernel


@triton.jit
def _row(n: tl.tensor, BLOCK: tl.constexpr) -> Any:
    i = tl.arange(0, BLOCK)
    return tl.program_id(0) * n + i, i < n


@triton.jit
def _layer_norm(Y: tl.tensor, X: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at, live = _row(n, BLOCK)
    x = tl.load(X + at, live, 0.0).to(tl.float32)
    c = x - tl.sum(x) / n
    tl.store(Y + at, c * tl.rsqrt(tl.sum(c * c) / n + 1e-5), live)


def layer_norm_padded_lanes_in_variance() -> Call:
    """LayerNorm does not mask after centring, so each padded lane adds mean ** 2 to the variance."""
    return _by_rows(_layer_norm), lambda x: F.layer_norm(x, x.shape[-1:]), (torch.randn(32, 768),)


@triton.jit
def _rms_norm(Y: tl.tensor, X: tl.tensor, W: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at, live = _row(n, BLOCK)
    x = tl.load(X + at, live, 0.0).to(tl.float32)
    y = (x * tl.rsqrt(tl.sum(x * x) / n + 1e-5)).to(tl.float16)
    tl.store(Y + at, y * tl.load(W + tl.arange(0, BLOCK), live, 0.0), live)


def rms_norm_hard_coded_eps_mixed() -> Call:
    """RMSNorm hard-codes eps 1e-5 where 1e-6 is meant; it rounds to float16 before the weight."""
    args = (0.05 * torch.randn(32, 512)).half(), torch.randn(512).half()
    return _by_rows(_rms_norm), lambda x, w: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w, args


@triton.jit
def _softmax(Y: tl.tensor, X: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at, live = _row(n, BLOCK)
    x = tl.load(X + at, live, float("-inf")).to(tl.float32)
    p = tl.exp2((x - tl.max(x)) * 1.44296504)
    tl.store(Y + at, p / tl.sum(p), live)


def softmax_log2e_digits_swapped() -> Call:
    """Softmax through exp2 has log2(e) mistyped as 1.44296504 instead of 1.44269504."""
    return _by_rows(_softmax), lambda x: x.softmax(-1), (torch.randn(32, 300),)


@triton.jit
def _logsumexp(Y: tl.tensor, X: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    top, total = float("-inf"), 0.0
    for start in tl.static_range(0, BLOCK, 512):
        i = start + tl.arange(0, 512)
        x = tl.load(X + tl.program_id(0) * n + i, i < n, float("-inf")).to(tl.float32)
        top = tl.maximum(top, tl.max(x))
        total += tl.sum(tl.exp(x - top))
    tl.store(Y + tl.program_id(0), top + tl.log(total))


def logsumexp_stale_running_max() -> Call:
    """Online logsumexp does not rescale its running sum when a later block raises the maximum."""
    return _by_rows(_logsumexp, reduces=True), lambda x: x.logsumexp(-1), (torch.rand(48, 2048),)


@triton.jit
def _norm(Y: tl.tensor, X: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.arange(0, BLOCK)
    x = tl.load(X + tl.program_id(0) * n + i, i < n - 1, 0.0).to(tl.float32)
    tl.store(Y + tl.program_id(0), tl.sqrt(tl.sum(x * x)))


def norm_mask_drops_last_element() -> Call:
    """The mask of a Euclidean norm is i < n - 1, which drops the last element."""
    return _by_rows(_norm, reduces=True), lambda x: x.square().sum(-1).sqrt(), (torch.randn(48, 3000),)


@triton.jit
def _softplus(Y: tl.tensor, X: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at, live = _row(n, BLOCK)
    x = tl.load(X + at, live, 0.0).to(tl.float32)
    tl.store(Y + at, tl.where(x > 20.0, x, tl.log(1 + tl.exp(0.25 * x)) * 4), live)


def softplus_threshold_ignores_beta() -> Call:
    """Softplus with beta 0.25 turns linear at x > 20 instead of beta * x > 20."""
    return _by_rows(_softplus), lambda x: F.softplus(x, beta=0.25), (8 * torch.randn(32, 512),)


@triton.jit
def _rope(Y: tl.tensor, X: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.arange(0, BLOCK // 2)
    at, live = tl.program_id(0) * n + 2 * i, 2 * i < n
    angle = tl.program_id(0) * tl.exp(-9.210340372 * 2 * i / (n - 1))
    cos, sin = tl.cos(angle).to(tl.float16), tl.sin(angle).to(tl.float16)
    a, b = tl.load(X + at, live, 0.0), tl.load(X + at + 1, live, 0.0)
    tl.store(Y + at, a * cos - b * sin, live)
    tl.store(Y + at + 1, b * cos + a * sin, live)


def rope_frequency_over_d_minus_one_mixed() -> Call:
    """RoPE's frequency exponent is 2i / (d - 1) instead of 2i / d; the rotation is done in float16."""

    def oracle(x: Tensor) -> Tensor:
        n, d = x.shape
        index = torch.arange(max(n, d), dtype=torch.float64, device=x.device)
        angle = index[:n, None] * 10000 ** (-index[:d:2] / d)
        a, b, cos, sin = x[:, ::2], x[:, 1::2], angle.cos().to(x.dtype), angle.sin().to(x.dtype)
        return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(1)

    return _by_rows(_rope), oracle, (torch.randn(32, 256).half(),)


@triton.jit
def _linear(
    Y: tl.tensor, A: tl.tensor, B: tl.tensor, Bias: tl.tensor, m: tl.tensor, n: tl.tensor, K: tl.constexpr
) -> None:
    i, j = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    acc = tl.zeros((32, 32), tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        a = tl.load(A + i * K + k[None, :], (i < m) & (k[None, :] < K), 0.0).to(tl.float16)
        b = tl.load(B + k[:, None] * n + j, (k[:, None] < K) & (j < n), 0.0).to(tl.float16)
        acc += tl.dot(a, b) + tl.load(Bias + j, j < n, 0.0)
    tl.store(Y + i * n + j, acc, (i < m) & (j < n))


def linear_bias_added_in_each_tile_mixed() -> Call:
    """A linear layer adds its small bias once for each tile of K; the matmul operands are float16."""

    def kernel(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        (m, k), n = a.shape, b.shape[1]
        out = a.new_empty(m, n)
        _linear[triton.cdiv(m, 32), triton.cdiv(n, 32)](out, *(t.contiguous() for t in (a, b, bias)), m, n, k)
        return out

    return kernel, lambda a, b, bias: a @ b + bias, (torch.randn(48, 128), torch.randn(128, 80), 0.02 * torch.randn(80))


@triton.jit
def _attention(
    Y: tl.tensor, Q: tl.tensor, K: tl.tensor, V: tl.tensor, n: tl.tensor, D: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    i, j, d = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, BLOCK)[:, None], tl.arange(0, D)[None, :]
    q, k, v = tl.load(Q + i * D + d, i < n, 0.0), tl.load(K + j * D + d, j < n, 0.0), tl.load(V + j * D + d, j < n, 0.0)
    s = tl.dot(q, tl.trans(k)) * D**-0.5
    s = tl.where(tl.trans(j) <= n, s, float("-inf"))
    p = tl.exp(s - tl.max(s, 1)[:, None])
    tl.store(Y + i * D + d, tl.dot(p.to(v.dtype), v) / tl.sum(p, 1)[:, None], i < n)


def attention_admits_one_padded_key_mixed() -> Call:
    """Attention masks keys with j <= n, so one padded key joins the denominator; probabilities are float16."""

    def kernel(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        (n, d), out = q.shape, q.new_empty(q.shape)
        _attention[(triton.cdiv(n, 16),)](out, *(t.contiguous() for t in (q, k, v)), n, d, triton.next_power_of_2(n))
        return out

    args = tuple(torch.randn(200, 32).half() for _ in range(3))
    return kernel, lambda q, k, v: (q @ k.T * q.shape[-1] ** -0.5).softmax(-1) @ v, args


@triton.jit
def _rms_backward(DX: tl.tensor, X: tl.tensor, G: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at, live = _row(n, BLOCK)
    x, g = tl.load(X + at, live, 0.0).to(tl.float32), tl.load(G + at, live, 0.0).to(tl.float32)
    r = tl.rsqrt(tl.sum(x * x) / n + 1e-6)
    tl.store(DX + at, r * (g - x * r * r * tl.sum(g * x) / BLOCK), live)


def backward_rms_norm_divides_by_block() -> Call:
    """RMSNorm's backward averages its projection term over the block size instead of the row length."""

    def oracle(x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            ctx.save_for_backward(x)
            return oracle(x)

        @staticmethod
        def backward(ctx: Any, g: Tensor) -> Tensor:
            return _by_rows(_rms_backward)(*ctx.saved_tensors, g)

    return Norm.apply, oracle, (torch.randn(32, 1000).requires_grad_(),)


MISTAKES = [
    layer_norm_padded_lanes_in_variance,
    rms_norm_hard_coded_eps_mixed,
    softmax_log2e_digits_swapped,
    logsumexp_stale_running_max,
    norm_mask_drops_last_element,
    softplus_threshold_ignores_beta,
    rope_frequency_over_d_minus_one_mixed,
    linear_bias_added_in_each_tile_mixed,
    attention_admits_one_padded_key_mixed,
    backward_rms_norm_divides_by_block,
]
