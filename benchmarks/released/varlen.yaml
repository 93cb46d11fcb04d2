version: 1
extends: varlen_attention
implementations:
  varlen_attn: {call: calls.py:packed, deterministic_backward: false}
