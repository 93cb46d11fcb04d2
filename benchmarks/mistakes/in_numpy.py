"""Small mistakes computed in float32 numpy, on the CPU only. `*_mixed` also has legitimate 16-bit steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.mistakes import Call

Array = np.ndarray[Any, Any]


def _through_numpy(compute: Callable[..., Array]) -> Callable[..., Tensor]:
    def kernel(*args: Tensor) -> Tensor:
        out = compute(*(a.detach().float().numpy() for a in args))
        return torch.from_numpy(np.ascontiguousarray(out)).to(args[0].dtype)

    return kernel


def _half(x: Array) -> Array:
    return x.astype(np.float16).astype(np.float32)


def group_norm_eps_outside_root() -> Call:
    """GroupNorm adds eps to the standard deviation instead of the variance."""

    def kernel(x: Array) -> Array:
        g = x.reshape(len(x), 4, -1)
        return ((g - g.mean(-1, keepdims=True)) / (g.std(-1, keepdims=True) + 1e-5)).reshape(x.shape)

    return _through_numpy(kernel), lambda x: F.group_norm(x, 4), (0.1 * torch.randn(8, 16, 128),)


def quick_gelu_for_gelu() -> Call:
    """GELU is replaced by x * sigmoid(1.702 x), a different activation."""
    kernel = _through_numpy(lambda x: x / (1 + np.exp(-1.702 * x)))
    return kernel, lambda x: F.gelu(x), (torch.randn(64, 512).bfloat16(),)


def adamw_decays_after_update() -> Call:
    """AdamW applies weight decay to the updated parameter instead of the old one."""

    def kernel(p: Array, m: Array, v: Array) -> Array:
        return (p - 0.01 * m / (np.sqrt(v) + 1e-8)) * (1 - 0.01 * 0.1)

    args = 0.1 * torch.randn(8192), torch.randn(8192), torch.rand(8192) + 0.1
    return _through_numpy(kernel), lambda p, m, v: p * (1 - 0.01 * 0.1) - 0.01 * m / (v.sqrt() + 1e-8), args


def trapezoid_ends_at_full_weight() -> Call:
    """The trapezoid rule gives both end points full weight instead of half."""
    kernel = _through_numpy(lambda y: y.sum(-1) * np.float32(0.01))
    return kernel, lambda y: torch.trapezoid(y, dx=0.01), (torch.rand(128, 1024).half(),)


def symmetric_hann_window() -> Call:
    """Frames are multiplied by a symmetric Hann window instead of a periodic one."""

    def oracle(x: Tensor) -> Tensor:
        return x * torch.hann_window(x.shape[-1], dtype=x.dtype, device=x.device)

    kernel = _through_numpy(lambda x: x * np.hanning(x.shape[-1]).astype(np.float32))
    return kernel, oracle, (torch.randn(32, 2048),)


def state_space_euler_decay() -> Call:
    """A state-space scan decays by 1 - dt instead of exp(-dt)."""

    def kernel(x: Array, dt: Array) -> Array:
        out = dt * x
        for t in range(1, len(x)):
            out[t] += (1 - dt[t]) * out[t - 1]
        return out

    def oracle(x: Tensor, dt: Tensor) -> Tensor:
        out = [dt[0] * x[0]]
        for t in range(1, len(x)):
            out.append(torch.exp(-dt[t]) * out[-1] + dt[t] * x[t])
        return torch.stack(out)

    return _through_numpy(kernel), oracle, (torch.randn(64, 128), 0.01 * torch.rand(64, 128))


def covariance_biased_mixed() -> Call:
    """Covariance divides by n instead of n - 1; the centred matmul operands are float16."""

    def kernel(x: Array) -> Array:
        c = _half(x - x.mean(-1, keepdims=True))
        return c @ c.T / x.shape[-1]

    return _through_numpy(kernel), lambda x: torch.cov(x), (torch.randn(48, 1024),)


def alibi_distance_clipped_mixed() -> Call:
    """ALiBi attention clips the distance at 96, as if it indexed a bucket table; probabilities are float16."""

    def kernel(q: Array, k: Array, v: Array) -> Array:
        i = np.arange(len(q), dtype=np.float32)
        s = q @ k.T * q.shape[-1] ** -0.5 - np.minimum(abs(i[:, None] - i), 96) / 16
        p = np.exp(s - s.max(-1, keepdims=True))
        return _half(p) @ v / p.sum(-1, keepdims=True)

    def oracle(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        i = torch.arange(len(q), dtype=q.dtype, device=q.device)
        return (q @ k.T * q.shape[-1] ** -0.5 - (i[:, None] - i).abs() / 16).softmax(-1) @ v

    return _through_numpy(kernel), oracle, tuple(torch.randn(128, 32).half() for _ in range(3))


MISTAKES = [
    group_norm_eps_outside_root,
    quick_gelu_for_gelu,
    adamw_decays_after_update,
    trapezoid_ends_at_full_weight,
    symmetric_hann_window,
    state_space_euler_decay,
    covariance_biased_mixed,
    alibi_distance_clipped_mixed,
]
