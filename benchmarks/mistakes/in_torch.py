"""Small mistakes in plain torch. `*_mixed` also has legitimate 16-bit steps; `backward_*` errs only in gradients."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.mistakes import Call


def layer_norm_unbiased_variance() -> Call:
    """LayerNorm divides the variance by n - 1 instead of n."""

    def kernel(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return (x - x.mean(-1, keepdim=True)) * torch.rsqrt(x.var(-1, keepdim=True) + 1e-5) * w + b

    args = torch.randn(32, 2048), torch.randn(2048), torch.randn(2048)
    return kernel, lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b), args


def rms_norm_counts_padding_mixed() -> Call:
    """RMSNorm averages over the width padded to 64 lanes; it rounds to bfloat16 before the weight, as Llama does."""

    def kernel(x: Tensor, w: Tensor) -> Tensor:
        square = F.pad(x.float(), (0, -x.shape[-1] % 64)).square().mean(-1, keepdim=True)
        return (x.float() * torch.rsqrt(square + 1e-6)).bfloat16() * w

    args = torch.randn(32, 1000).bfloat16(), torch.randn(1000).bfloat16()
    return kernel, lambda x, w: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w, args


def gelu_constant_drops_a_digit() -> Call:
    """The cubic coefficient of tanh-GELU is 0.04415 instead of 0.044715."""

    def kernel(x: Tensor) -> Tensor:
        return 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + 0.04415 * x**3)))

    return kernel, lambda x: F.gelu(x, approximate="tanh"), (torch.randn(64, 512),)


def attention_scale_from_padded_head_mixed() -> Call:
    """Attention takes its scale from the head size padded from 126 to 128; probabilities are cast to float16."""

    def kernel(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k = (F.pad(t.float(), (0, -t.shape[-1] % 16)) for t in (q, k))
        p = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1).half()
        return (p.float() @ v.float()).to(v.dtype)

    args = tuple(torch.randn(2, 64, 126).half() for _ in range(3))
    return kernel, lambda q, k, v: (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v, args


def label_smoothing_over_other_classes() -> Call:
    """Cross entropy spreads the smoothing over the n - 1 other classes instead of over all n."""

    def kernel(x: Tensor, y: Tensor) -> Tensor:
        logp = x.log_softmax(-1)
        hit = logp.gather(-1, y[:, None])[:, 0]
        return -0.9 * hit - 0.1 * (logp.sum(-1) - hit) / (x.shape[-1] - 1)

    args = 2 * torch.randn(256, 200), torch.randint(200, (256,))
    return kernel, lambda x, y: F.cross_entropy(x, y, reduction="none", label_smoothing=0.1), args


def adam_bias_correction_one_step_behind() -> Call:
    """Adam's update at step 500 is bias-corrected for step 499."""

    def update(g: Tensor, m: Tensor, v: Tensor, step: int) -> Tensor:
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return m / (1 - 0.9**step) / ((v / (1 - 0.999**step)).sqrt() + 1e-8)

    args = torch.randn(8192), torch.randn(8192), torch.rand(8192) + 0.1
    return lambda g, m, v: update(g, m, v, 499), lambda g, m, v: update(g, m, v, 500), args


def rope_interpolation_fencepost() -> Call:
    """RoPE squeezes positions by (2048 - 1) / (8192 - 1) instead of 2048 / 8192."""

    def rope(x: Tensor, squeeze: float) -> Tensor:
        n, half = x.shape[-2], x.shape[-1] // 2
        index = torch.arange(max(n, half), dtype=x.dtype, device=x.device)
        angle = squeeze * index[:n, None] * 10000 ** (-index[:half] / half)
        a, b = x.chunk(2, -1)
        return torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1)

    args = (torch.randn(4, 128, 64).half(),)
    return lambda x: rope(x.float(), 2047 / 8191).to(x.dtype), lambda x: rope(x, 0.25), args


def int8_matmul_scale_128_mixed() -> Call:
    """Int8 weights are dequantised by absmax / 128 instead of absmax / 127; the operands are bfloat16."""

    def kernel(x: Tensor, q: Tensor, absmax: Tensor) -> Tensor:
        return (x.float() @ (q.float() * absmax.float() / 128).bfloat16().float()).to(x.dtype)

    q = torch.randint(-127, 128, (256, 96), dtype=torch.int8)
    args = torch.randn(48, 256).bfloat16(), q, (torch.rand(96) + 0.5).bfloat16()
    return kernel, lambda x, q, absmax: x @ (q.to(x.dtype) * absmax / 127), args


def average_pool_window_one_short() -> Call:
    """A 128-wide average pool leaves the last element of each window out of the sum."""

    def kernel(x: Tensor) -> Tensor:
        return (x.float().unfold(-1, 128, 32)[..., :-1].sum(-1) / 128).to(x.dtype)

    return kernel, lambda x: F.avg_pool1d(x, 128, 32), (torch.rand(32, 2048).bfloat16(),)


def retention_decays_current_token_mixed() -> Call:
    """Retention decays by gamma ** (i - j + 1) instead of gamma ** (i - j); the matmul operands are float16."""

    def decay(x: Tensor, shift: int) -> Tensor:
        i = torch.arange(x.shape[-2], dtype=x.dtype, device=x.device)
        return ((1 - 2**-9) ** (i[:, None] - i + shift)).tril()

    def kernel(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = (t.half().float() for t in (q, k, v))
        return (q @ k.mT * decay(q, 1)).half().float() @ v

    return kernel, lambda q, k, v: (q @ k.mT * decay(q, 0)) @ v, tuple(torch.randn(2, 96, 32) for _ in range(3))


def softmax_padding_is_zero() -> Call:
    """Softmax pads its rows to 64 lanes with zero instead of minus infinity."""

    def kernel(x: Tensor) -> Tensor:
        n = x.shape[-1]
        return F.pad(x.float(), (0, -n % 64)).softmax(-1)[..., :n].to(x.dtype)

    return kernel, lambda x: x.softmax(-1), ((2 * torch.randn(64, 500)).half(),)


def logits_miss_soft_cap_mixed() -> Call:
    """The output projection omits the soft cap 30 * tanh(z / 30); the matmul operands are bfloat16."""

    def kernel(x: Tensor, w: Tensor) -> Tensor:
        return x.bfloat16().float() @ w.bfloat16().float()

    return kernel, lambda x, w: 30 * torch.tanh(x @ w / 30), (torch.randn(48, 128), torch.randn(128, 256) / 5)


def loss_misses_z_term() -> Call:
    """Cross entropy omits the z-loss 1e-4 * logsumexp ** 2."""

    def kernel(x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(x, y, reduction="none")

    def oracle(x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(x, y, reduction="none") + 1e-4 * x.logsumexp(-1) ** 2

    return kernel, oracle, (torch.randn(128, 512), torch.randint(512, (128,)))


def batch_norm_running_variance_biased() -> Call:
    """BatchNorm updates its running variance with the biased batch variance instead of the unbiased one."""

    def kernel(x: Tensor, running: Tensor) -> Tensor:
        return 0.9 * running + 0.1 * (x - x.mean((0, 2), keepdim=True)).square().mean((0, 2))

    args = torch.randn(16, 96, 64), torch.rand(96) + 0.5
    return kernel, lambda x, running: 0.9 * running + 0.1 * x.var((0, 2)), args


def backward_layer_norm_misses_mean_term() -> Call:
    """LayerNorm's backward does not subtract the mean of the incoming gradient."""

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            rstd = torch.rsqrt(x.var(-1, correction=0, keepdim=True) + 1e-5)
            y = (x - x.mean(-1, keepdim=True)) * rstd
            ctx.save_for_backward(y, rstd)
            return y

        @staticmethod
        def backward(ctx: Any, g: Tensor) -> Tensor:
            y, rstd = ctx.saved_tensors
            return (g - y * (g * y).mean(-1, keepdim=True)) * rstd

    return Norm.apply, lambda x: F.layer_norm(x, x.shape[-1:]), (torch.randn(16, 8192).requires_grad_(),)


def backward_gelu_of_other_variant() -> Call:
    """The forward is erf-GELU, but the backward differentiates tanh-GELU."""

    class Gelu(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            ctx.save_for_backward(x)
            return F.gelu(x)

        @staticmethod
        def backward(ctx: Any, g: Tensor) -> Tensor:
            (x,) = ctx.saved_tensors
            t = torch.tanh(0.7978845608 * (x + 0.044715 * x**3))
            return g * 0.5 * (1 + t + x * (1 - t * t) * 0.7978845608 * (1 + 0.134145 * x * x))

    return Gelu.apply, lambda x: F.gelu(x), (torch.randn(64, 512).requires_grad_(),)


def backward_soft_cap_passed_through_mixed() -> Call:
    """The backward of a soft-capped softmax omits the cap's derivative; probabilities are saved in bfloat16."""

    def oracle(x: Tensor) -> Tensor:
        return (30 * torch.tanh(x / 30)).softmax(-1)

    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            p = oracle(x)
            ctx.save_for_backward(p.bfloat16())
            return p

        @staticmethod
        def backward(ctx: Any, g: Tensor) -> Tensor:
            p = ctx.saved_tensors[0].float()
            return p * (g - (g * p).sum(-1, keepdim=True))

    return Softmax.apply, oracle, (torch.randn(64, 256).requires_grad_(),)


def backward_l2_norm_uses_default_eps() -> Call:
    """L2 normalisation uses eps 1e-6 in the forward, but a default of 1e-5 when the backward recomputes the norm."""

    def oracle(x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6)

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            ctx.save_for_backward(x)
            return oracle(x.float()).to(x.dtype)

        @staticmethod
        def backward(ctx: Any, g: Tensor) -> Tensor:
            x = ctx.saved_tensors[0].float()
            r = torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-5)
            return (r * g - x * r**3 * (g * x).sum(-1, keepdim=True)).to(g.dtype)

    return Norm.apply, oracle, ((0.005 * torch.randn(256, 64)).half().requires_grad_(),)


MISTAKES = [
    layer_norm_unbiased_variance,
    rms_norm_counts_padding_mixed,
    gelu_constant_drops_a_digit,
    attention_scale_from_padded_head_mixed,
    label_smoothing_over_other_classes,
    adam_bias_correction_one_step_behind,
    rope_interpolation_fencepost,
    int8_matmul_scale_128_mixed,
    average_pool_window_one_short,
    retention_decays_current_token_mixed,
    softmax_padding_is_zero,
    logits_miss_soft_cap_mixed,
    loss_misses_z_term,
    batch_norm_running_variance_biased,
    backward_layer_norm_misses_mean_term,
    backward_gelu_of_other_variant,
    backward_soft_cap_passed_through_mixed,
    backward_l2_norm_uses_default_eps,
]
