version: 1
extends: layer_norm
implementations:
  cuda: {call: calls.py:layer_norm, requires: [flashinfer], forward_only: true, where: dtype == bfloat16}
