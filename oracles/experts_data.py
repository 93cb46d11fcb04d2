"""Routes to experts, both as a router's logits and as the choices that follow from them."""

import torch
from torch import Tensor

_LEAD = 3  # of the chosen experts' logits, whose random part is below 2. So no rounding changes the choice


def topk_ids(top_k: int, split: str, _shares: Tensor) -> Tensor:
    """`_shares` has a random number from 0 to 1 for each token and expert, and then a row of each expert's appeal."""
    luck, appeal = _shares[:-1].double(), _shares[-1].double()
    tokens, experts = (torch.arange(size, device=luck.device) for size in luck.shape)
    preference = {
        "even": -((experts - tokens[:, None] * top_k) % len(experts)),
        "uneven": luck * appeal.square().square(),
        "some_empty": luck + (appeal > appeal.median()),
        "one": appeal.expand_as(luck),  # every token has the same experts
    }[split]
    return preference.argsort(descending=True, stable=True)[:, :top_k].int().contiguous()


def router_logits(topk_ids: Tensor, _shares: Tensor) -> Tensor:
    luck = 2 * _shares[:-1]
    return luck + torch.zeros_like(luck).scatter(1, topk_ids.long(), _LEAD)


def topk_weights(router_logits: Tensor, topk_ids: Tensor, renormalize: bool) -> Tensor:
    weights = router_logits.double().softmax(1).gather(1, topk_ids.long())
    return (weights / weights.sum(1, keepdim=True) if renormalize else weights).float()


def expert_map(experts: int, _shares: Tensor) -> Tensor:
    """Each expert's index on this device, or -1. Which ones are here has nothing to do with their appeal."""
    order = (_shares[-1] * 256).frac().argsort(stable=True)
    return order.masked_fill(order >= experts, -1).int()
