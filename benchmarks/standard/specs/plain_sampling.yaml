version: 1
extends: sampling
implementations:
  plain: {call: ../kernels/choices.py:sampling, device: cpu}
