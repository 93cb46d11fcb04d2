version: 1
extends: topk_routing
implementations:
  triton: {call: calls.py:route, requires: [flag_gems]}
  grouped:
    call: grouped_routing.py:route
    requires: [flag_gems]
    where: scoring_func == 'sigmoid' and has_bias and num_expert_group > 1 and dtype == float32  # it scores in the logits' dtype
