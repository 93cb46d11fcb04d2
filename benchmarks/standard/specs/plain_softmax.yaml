version: 1
extends: softmax
implementations:
  plain: {call: ../kernels/rows.py:softmax, emulate: true}
