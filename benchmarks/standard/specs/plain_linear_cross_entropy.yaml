version: 1
extends: linear_cross_entropy
implementations:
  plain: {call: ../kernels/linear_cross_entropy.py:linear_cross_entropy, emulate: true}
