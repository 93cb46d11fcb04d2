version: 1
extends: sampling
implementations:
  cuda: {call: calls.py:sample, lacks: [nan]}  # `multinomial` asserts on the device
  cpu: {call: calls.py:sample, device: cpu, where: rows * vocab < 2**16}
