"""Top-k and top-p sampling. p is a share of the k likeliest tokens' mass, or if `joint`, of the whole row's.

Of tokens that tie at a cut, a kernel may keep all, or any that it needs. So each probability has a least and a most.
"""

import torch
from torch import Tensor

from kernelgate import Distribution

_NEAR = 2.0**-20  # of a row's largest logit: closer ones may tie in an fp32 softmax
_SLACK = 1e-4  # in p, for a long sum in fp32


def chances(logits: Tensor, k: int, p: float, joint: bool = False) -> Distribution:
    ordered, order = logits.double().sort(descending=True)
    is_undefined = ~ordered[:, :1].isfinite()  # NaN, +Inf, or -Inf throughout: any token will do
    ordered = ordered.masked_fill(is_undefined, 0)
    weights = (ordered - ordered[:, :1]).exp()
    mass = torch.cat([torch.zeros_like(weights[:, :1]), weights.cumsum(1)], 1)  # of the first i tokens
    near = _NEAR * ordered[:, :1].abs().clamp(min=1)
    # By how ties are broken, a token has from `fewest` to `most` others before it.
    fewest = torch.searchsorted(-ordered, -ordered - near)
    most = torch.searchsorted(-ordered, -ordered + near, right=True) - 1
    rank = torch.arange(logits.shape[1], device=logits.device)

    low, high = (p - _SLACK, p + _SLACK) if p < 1 else (2.0, 2.0)
    least_cut = low * (mass[:, -1:] if joint else mass[:, k : k + 1])
    most_cut = high * (weights if joint else weights * (fewest < k)).sum(1, keepdim=True)
    may_stay = (fewest < k) & (mass.gather(1, fewest) < most_cut)
    must_stay = (most < k) & (mass.gather(1, most) < least_cut)
    least_total = (weights * ((rank < k) & (mass[:, :-1] < least_cut))).sum(1, keepdim=True)
    most_total = (weights * may_stay).sum(1, keepdim=True)

    bounds = weights * must_stay / most_total, weights * may_stay / least_total
    return Distribution(
        *(torch.empty_like(bound).scatter_(1, order, bound.masked_fill(is_undefined, torch.nan)) for bound in bounds)
    )
