"""One step of AdamW over lists of tensors, as torch defines it."""

import torch
from torch import Tensor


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
    # As tensors, since a kernel may get the betas in fp32. Then 1 - 0.999 has only five right digits.
    first, second = (step.new_ones(()) * beta for beta in (beta1, beta2))

    mean = (first * mean + (1 - first) * grad).to(exp_avgs[0].dtype)
    square = (second * square + (1 - second) * grad * grad).to(exp_avg_sqs[0].dtype)
    direction = mean.float() / (1 - first**step) / ((square.float() / (1 - second**step)).sqrt() + eps)
    param = param * (1 - lr * weight_decay) - lr * direction

    joined = {"params": param, "exp_avgs": mean, "exp_avg_sqs": square}
    return {
        name: [part.view(like.shape) for part, like in zip(whole.split(sizes), params, strict=True)]
        for name, whole in joined.items()
    }
