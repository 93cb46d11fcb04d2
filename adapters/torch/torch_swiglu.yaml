version: 1
extends: swiglu
implementations:
  cuda: {call: calls.py:swiglu}
  cpu: {call: calls.py:swiglu, device: cpu, where: rows * n < 2**17}
