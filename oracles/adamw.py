"""One step of AdamW over lists of tensors, as torch defines it."""

import torch
from torch import Tensor


def _correction(one: Tensor, beta: float, step: Tensor) -> Tensor:
    """1 - beta**step, in steps that do not cancel, so that a kernel with 16-bit `steps` can still be judged.

    It starts from beta's root, which rounds apart from beta: a kernel may round beta here and not in the moments.
    """
    return -torch.expm1(2 * step * torch.log1p(beta**0.5 - one))


def adamw(
    params: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    state_steps: list[Tensor],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> dict[str, list[Tensor]]:
    """All the tensors are joined, so that many take no more steps than one."""
    sizes = [param.numel() for param in params]
    param, grad, mean, square = (
        torch.cat([tensor.flatten() for tensor in tensors]).float()
        for tensors in (params, grads, exp_avgs, exp_avg_sqs)
    )
    step = torch.cat([own.expand(size) for own, size in zip(state_steps, sizes, strict=True)])
    # It makes tensors of the factors, which a kernel may round. In fp32, 1 - 0.999 has only five right digits.
    one = step.new_ones(())

    mean = (one * beta1 * mean + (one - beta1) * grad).to(exp_avgs[0].dtype)
    square = (one * beta2 * square + (one - beta2) * grad * grad).to(exp_avg_sqs[0].dtype)
    first, second = (_correction(one, beta, step) for beta in (beta1, beta2))
    direction = mean.float() / first / ((square.float() / second).sqrt() + eps)
    param = one * (1 - lr * weight_decay) * param - lr * direction

    joined = {"params": param, "exp_avgs": mean, "exp_avg_sqs": square}
    return {
        name: [part.view(like.shape) for part, like in zip(whole.split(sizes), params, strict=True)]
        for name, whole in joined.items()
    }
