version: 1
extends: fused_moe
implementations:
  triton:
    call: experts.py:fused_moe
    requires: [flag_gems]
    where: min(tokens, 16384) * top_k <= 2048 * global_num_experts  # that ratio is a block's size, and a large one takes minutes to build
