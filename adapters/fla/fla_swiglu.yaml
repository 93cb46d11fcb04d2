version: 1
extends: swiglu
implementations:
  triton: {call: calls.py:swiglu, requires: [fla]}
