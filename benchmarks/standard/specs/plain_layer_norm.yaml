version: 1
extends: layer_norm
implementations:
  plain: {call: ../kernels/rows.py:layer_norm, emulate: true}
