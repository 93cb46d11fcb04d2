version: 1
extends: paged_attention
implementations:
  plain: {call: ../kernels/attention.py:paged_attention, emulate: true}
