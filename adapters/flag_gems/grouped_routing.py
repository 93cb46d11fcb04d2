"""FlagGems' grouped routing, under the standard spec's argument names."""

from typing import Any

import flag_gems
from torch import Tensor

_SIGMOID = 1


def route(
    logits: Tensor,
    k: int,
    renormalize: bool,
    e_score_correction_bias: Tensor,
    num_expert_group: int,
    topk_group: int,
    routed_scaling_factor: float,
) -> Any:
    return flag_gems.grouped_topk(
        logits, num_expert_group, topk_group, k, renormalize, routed_scaling_factor, e_score_correction_bias, _SIGMOID
    )
