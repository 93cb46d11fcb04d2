version: 1
extends: rms_norm
implementations:
  plain: {call: ../kernels/rows.py:rms_norm, emulate: true}
