version: 1
extends: rms_norm
implementations:
  cuda: {call: calls.py:rms_norm}
  cpu: {call: calls.py:rms_norm, device: cpu, where: rows * n < 2**17}
