version: 1
extends: layer_norm
implementations:
  triton: {call: fla_calls.py:layer_norm, requires: [fla]}
