"""Liger's mixture of experts, under the standard spec's argument names."""

from typing import Any

from liger_kernel.ops import LigerFusedMoEFunction
from torch import Tensor


def fused_moe(hidden_states: Tensor, w1: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor) -> Any:
    return LigerFusedMoEFunction.apply(hidden_states, w1, w2, topk_ids, topk_weights)
