"""torch's AdamW, under the standard spec's argument names."""

import torch
from torch import Tensor
from torch.optim.adamw import adamw as torchs_adamw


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
    fused: bool,
) -> None:
    earlier_steps = list((torch.stack(state_steps) - 1).unbind())  # it counts this step itself
    torchs_adamw(
        params,
        grads,
        exp_avgs,
        exp_avg_sqs,
        [],
        earlier_steps,
        foreach=not fused,
        fused=fused,
        capturable=params[0].is_cuda,
        amsgrad=False,
        beta1=beta1,
        beta2=beta2,
        lr=lr,
        weight_decay=weight_decay,
        eps=eps,
        maximize=False,
    )
