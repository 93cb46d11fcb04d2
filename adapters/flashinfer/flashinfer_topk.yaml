version: 1
extends: topk
implementations:
  cuda: {call: selection.py:topk, requires: [flashinfer]}
