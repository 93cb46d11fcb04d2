version: 1
extends: topk_routing
implementations:
  plain: {call: ../kernels/selection.py:grouped_routing, emulate: true, where: has_bias or num_expert_group > 1}
