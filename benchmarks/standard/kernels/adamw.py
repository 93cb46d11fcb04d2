"""AdamW in plain torch, a tensor at a time and in groups, as one launch takes them. The corpus plants faults in it."""

from torch import Tensor

_GROUP = 36  # tensors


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
) -> None:
    for start in range(0, len(params), _GROUP):
        for index in range(start, min(start + _GROUP, len(params))):
            param, grad, step = params[index].float(), grads[index].float(), state_steps[index].double()
            mean = exp_avgs[index].float().lerp(grad, 1 - beta1)
            square = exp_avg_sqs[index].float() * beta2 + (1 - beta2) * grad * grad
            first, second = (1 - beta1**step).float(), (1 - beta2**step).sqrt().float()
            update = mean / (square.sqrt() / second + eps) * (lr / first)
            params[index].copy_(param - lr * weight_decay * param - update)
            exp_avgs[index].copy_(mean)
            exp_avg_sqs[index].copy_(square)
