version: 1
extends: attention
implementations:
  plain: {call: ../kernels/attention.py:attention, emulate: true}
