version: 1
extends: cross_entropy
implementations:
  plain: {call: ../kernels/rows.py:cross_entropy, emulate: true}
