"""FlagGems' mixture of experts, which derives from vLLM's Triton kernel, under the standard spec's argument names."""

from typing import Any

import flag_gems
from torch import Tensor


def fused_moe(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    w1_scale: Tensor | None,
    w2_scale: Tensor | None,
    scaling: str | None,
    expert_map: Tensor | None,
    global_num_experts: int,
) -> Any:
    return flag_gems.fused_experts_impl(
        hidden_states,
        w1,
        w2,
        topk_weights,
        topk_ids,
        use_fp8_w8a8=scaling is not None,
        per_channel_quant=scaling == "row",
        block_shape=[128, 128] if scaling == "block" else None,
        w1_scale=w1_scale,
        w2_scale=w2_scale,
        expert_map=expert_map,
        global_num_experts=global_num_experts,
    )
