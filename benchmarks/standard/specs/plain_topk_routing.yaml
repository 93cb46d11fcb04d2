version: 1
extends: topk_routing
implementations:
  plain: {call: ../kernels/choices.py:topk_routing, emulate: true}
