version: 1
extends: cross_entropy
implementations:
  cuda:
    call: calls.py:cross_entropy
    precision: {steps: dtype}  # it stores the log-softmax
  cpu:
    call: calls.py:cross_entropy
    device: cpu
    where: rows * vocab < 2**17
    precision: {steps: dtype}
