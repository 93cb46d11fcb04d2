version: 1
extends: rotary
implementations:
  cuda: {call: sequences.py:rotary, requires: [flashinfer], where: dtype != float32}
