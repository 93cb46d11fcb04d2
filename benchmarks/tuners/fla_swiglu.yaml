version: 1
extends: swiglu
implementations:
  triton: {call: fla_calls.py:swiglu, requires: [fla]}
