version: 1
extends: swiglu
implementations:
  plain: {call: ../kernels/rows.py:swiglu, emulate: true}
