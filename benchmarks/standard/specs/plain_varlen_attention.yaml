version: 1
extends: varlen_attention
implementations:
  plain: {call: ../kernels/attention.py:varlen_attention, device: cpu}
