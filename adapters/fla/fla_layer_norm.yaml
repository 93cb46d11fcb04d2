version: 1
extends: layer_norm
implementations:
  triton: {call: calls.py:layer_norm, requires: [fla]}
