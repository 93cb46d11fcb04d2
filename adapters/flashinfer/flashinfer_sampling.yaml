version: 1
extends: sampling
implementations:
  cuda: {call: calls.py:sample, requires: [flashinfer]}
