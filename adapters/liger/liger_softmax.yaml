version: 1
extends: softmax
implementations:
  triton:
    call: calls.py:softmax
    requires: [liger_kernel]
    inputs:
      x: {grad: {tolerance: {auto: {steps: dtype}}}}  # its backward pass works in the input's dtype
