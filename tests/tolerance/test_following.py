"""An oracle is evaluated in float64 however it is written, and torch's own fp32 kernels meet what follows from it."""

import pytest
import torch
from torch.nn import functional as F

from kernelgate.tolerance.auto.following import Follower
from kernelgate.tolerance.auto.rule import AutoRule
from kernelgate.tolerance.auto.runs import Oracle


def in_place(x):
    y = torch.empty_like(x)
    y[:3] = x[:3] * 1.1
    y[3:].copy_(x[3:].exp())
    y.mul_(0.3).t_()
    return torch.add(y, 1.1, out=y)


@torch.inference_mode()
def inferring(x, w):
    return F.linear(x, w).reshape(-1).softmax(-1)


def gradient(function, *args):
    args = [tensor.clone().requires_grad_() for tensor in args]
    y = function(*args)
    return torch.cat([part.flatten() for part in torch.autograd.grad(y, args, y.detach())])


FORMULAS = """
F.linear(x, w, v)
torch.einsum('ij,jk,k->i', x, w, v)
torch.baddbmm(x[None], x[None], w[None], beta=0.5, alpha=0.3)
torch.addbmm(x, x[None], w[None])
F.conv1d(image[0], filters[0].transpose(0, 1).reshape(2, 6, 3))
F.conv2d(image, filters, v[:4], padding=1)
F.conv2d(image, filters[:, :1], groups=4, padding='same')
F.conv_transpose2d(image, filters, stride=2)
x.mean((0, 1)) + x.var(1) + x.std(1, correction=0) + x.norm() + x.nansum(1)
x.prod(1)
x.cumsum(1) + x.cumprod(1) + x.logcumsumexp(1)
x.softmax(0) + x.log_softmax(1) + x.logsumexp(0)
F.cross_entropy(x, i, v.abs(), label_smoothing=0.1, ignore_index=2, reduction='none')
F.binary_cross_entropy_with_logits(x, x.sigmoid())
F.layer_norm(x, (8,), v, v) + F.rms_norm(x, (8,), v, 1e-6) + F.normalize(x)
F.group_norm(image, 2, v[:4], v[4:]) + F.batch_norm(image, None, None, training=True)
F.gelu(x) + F.gelu(x, approximate='tanh') + F.silu(x.clone(), inplace=True) + F.mish(x) + F.elu(x)
torch.lerp(x, v, 0.3) + torch.addcmul(x, x, v, value=0.3) + torch.add(x, v, alpha=0.3)
2 / x + 2**x + x**3 + x.abs() ** v + torch.special.i0(x)
F.scaled_dot_product_attention(image, image, image, is_causal=True)
F.scaled_dot_product_attention(image, image[:, :2], image[:, :2], image[0, 0] > 0.5, enable_gqa=True)
x.new_zeros(6, 8).index_add(0, i, x)
x.clone().scatter_add_(0, i[:, None].expand(6, 8), x)
x.clone().index_put_((i,), x, accumulate=True)
x.scatter_reduce(0, i[:, None].expand(6, 8), x, 'mean')
F.embedding_bag(i.view(2, 3), x, mode='sum', per_sample_weights=v[:6].view(2, 3))
F.avg_pool2d(image, 3, 1, 1) + F.max_pool2d(image * 1.1, 3, 1, 1)
F.interpolate(image, scale_factor=1.5, mode='bilinear')
F.grid_sample(image, image[..., :2].tanh(), align_corners=False)
F.fold(F.unfold(image, 3), 6, 3)
torch.cdist(x, w)
x * torch.kaiser_window(8, dtype=x.dtype, device=x.device) * torch.hann_window(8, dtype=x.dtype, device=x.device)
x.topk(2).values.softmax(-1)
x / x.abs().max().item()
torch.vmap(torch.dot)(x, x)
in_place(x)
inferring(x, w)
gradient(lambda x, w: (x @ w).softmax(-1), x, w)
gradient(lambda x, v: F.layer_norm(x, (8,), v, v), x, v)
gradient(F.conv2d, image, filters)
gradient(lambda image: F.max_pool3d(image, 2, 1) + F.avg_pool3d(image, 2, 1), image)
gradient(lambda image: F.adaptive_max_pool2d(image, 4) + F.adaptive_avg_pool3d(image, 4), image)
""".strip().splitlines()


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula(formula, device):
    generator = torch.Generator().manual_seed(0)
    shapes = {"x": (6, 8), "w": (8, 8), "v": (8,), "image": (2, 4, 6, 6), "filters": (4, 4, 3, 3)}
    tensors = {
        name: torch.randn(shape, generator=generator).to(device, torch.bfloat16) for name, shape in shapes.items()
    }
    scope = globals() | {"i": torch.tensor([0, 2, 2, 5, 1, 0], device=device)}

    def value(dtype, follower=None):
        given = scope | {name: tensor.to(dtype) for name, tensor in tensors.items()}
        if not follower:
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                return eval(formula, given)
        with follower.following():
            return eval(formula, given)

    follower = Follower()
    seen = value(torch.bfloat16, follower)
    assert seen.dtype == torch.bfloat16
    torch.testing.assert_close(follower.unrounded(seen, torch.float64), value(torch.float64), rtol=1e-11, atol=1e-12)

    oracle = Oracle(lambda follower: {"y": value(torch.float32, follower)}, {"y": torch.float32})
    rule, got = AutoRule(oracle, oracle.run(), {"y": {}}, {"y": (seen.device, None)}), value(torch.float32)
    assert not rule.judge("y", got).lines
    assert rule.judge("y", got * 1.001).lines


def test_floats_made_from_integers_are_float64_too():
    with (follower := Follower()).following():
        angles = 10000 ** (-torch.arange(0, 16, 2) / 48) * torch.linspace(0, 1, 8)
    wanted = 10000 ** (-torch.arange(0, 16, 2).double() / 48) * torch.linspace(0, 1, 8, dtype=torch.float64)
    assert angles.dtype == torch.get_default_dtype() == torch.float32
    assert follower.unrounded(angles, torch.float64).equal(wanted)


def test_an_edit_through_an_integer_view_is_seen():
    with (follower := Follower()).following():
        y = torch.tensor([1.0, -2.0]) * 1.5
        y.view(torch.int32).bitwise_and_(0x7FFFFFFF)
    assert follower.unrounded(y, torch.float32).tolist() == [1.5, 3.0]
