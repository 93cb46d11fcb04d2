version: 1
extends: topk_routing
implementations:
  triton: {call: calls.py:route, requires: [flag_gems]}
