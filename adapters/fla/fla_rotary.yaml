version: 1
extends: rotary
implementations:
  triton: {call: sequences.py:rotary, requires: [fla], params: {cache_dtype: dtype}}
