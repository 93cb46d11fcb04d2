version: 1
extends: mx_quantize
implementations:
  cuda: {call: calls.py:mx_quantize, requires: [torchao]}
  cpu: {call: calls.py:mx_quantize, requires: [torchao], device: cpu, where: rows * n < 2**18}
