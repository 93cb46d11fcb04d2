version: 1
extends: rms_norm
implementations:
  triton: {call: calls.py:rms_norm, requires: [fla]}
