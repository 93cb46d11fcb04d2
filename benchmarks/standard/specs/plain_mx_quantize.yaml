version: 1
extends: mx_quantize
implementations:
  plain: {call: ../kernels/choices.py:mx_quantize, emulate: true}
