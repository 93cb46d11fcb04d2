version: 1
extends: softmax
implementations:
  cuda: {call: calls.py:softmax}
  cpu: {call: calls.py:softmax, device: cpu, where: rows * n < 2**17}
