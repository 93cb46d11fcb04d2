version: 1
extends: softmax
implementations:
  cuda: {call: calls.py:softmax, requires: [flashinfer], forward_only: true, where: dtype == float32}
