version: 1
extends: rms_norm
implementations:
  cuda: {call: calls.py:rms_norm, requires: [flashinfer], forward_only: true, where: dtype != float32}
