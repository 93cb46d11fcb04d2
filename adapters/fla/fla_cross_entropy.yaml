version: 1
extends: cross_entropy
implementations:
  triton: {call: calls.py:cross_entropy, requires: [fla], params: {loss_dtype: float32}}
