version: 1
extends: rotary
implementations:
  plain: {call: ../kernels/rotary.py:rotary, emulate: true}
