version: 1
extends: topk
implementations:
  plain: {call: ../kernels/selection.py:topk, emulate: true}
