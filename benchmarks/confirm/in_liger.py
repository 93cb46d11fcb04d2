"""Liger's kernels. It needs a GPU."""

import torch
from liger_kernel.transformers import functional
from torch import Tensor

from benchmarks.confirm.showing import error, show


def draw(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", requires_grad=True)


def rms_norm_overwrites_its_upstream_gradient() -> str:
    """A sum hands one gradient tensor to both of its terms, so the other term gets the overwritten one."""
    x, weight, other, upstream = draw(70, 1000), draw(1000), draw(70, 1000), draw(70, 1000).detach()
    (other * 1 + functional.liger_rms_norm(x, weight, 1e-6)).backward(upstream.clone())
    assert other.grad is not None
    return f"the gradient of a tensor that is added to its result is {error(other.grad, upstream)}"


def swiglu_overwrites_what_it_saved() -> str:
    gate, up, upstream = draw(70, 1000), draw(70, 1000), draw(70, 1000).detach()
    y = functional.liger_swiglu(gate * 1, up * 1)
    first = torch.autograd.grad(y, gate, upstream, retain_graph=True)[0].clone()
    return f"a second backward pass raises nothing, and is {error(torch.autograd.grad(y, gate, upstream)[0], first)}"


def cross_entropy_overwrites_the_logits() -> str:
    logits = draw(70, 1000) * 1
    before = logits.clone()
    functional.liger_cross_entropy(logits, torch.randint(1000, [70], device="cuda"))
    return f"after the forward pass they are {error(logits, before)}"


def cross_entropy_has_no_gradient_for_transposed_logits() -> str:
    """It asks its own dense copy whether a gradient is needed, and then passes the logits off as their gradient."""
    logits, target = draw(1000, 70), torch.randint(1000, [70], device="cuda")
    [got], [expected] = (
        torch.autograd.grad(loss((logits * 1).T, target), logits)
        for loss in (functional.liger_cross_entropy, torch.nn.functional.cross_entropy)
    )
    return f"the gradient is {error(got, expected)}"


def cross_entropy_raises_on_no_rows() -> None:
    functional.liger_cross_entropy(draw(0, 2), torch.zeros(0, dtype=torch.long, device="cuda"))


if __name__ == "__main__":
    show(
        rms_norm_overwrites_its_upstream_gradient,
        swiglu_overwrites_what_it_saved,
        cross_entropy_overwrites_the_logits,
        cross_entropy_has_no_gradient_for_transposed_logits,
        cross_entropy_raises_on_no_rows,
    )
