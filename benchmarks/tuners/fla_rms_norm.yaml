version: 1
extends: rms_norm
implementations:
  triton: {call: fla_calls.py:rms_norm, requires: [fla]}
