version: 1
extends: softmax
implementations:
  triton: {call: calls.py:softmax, requires: [flag_gems]}
