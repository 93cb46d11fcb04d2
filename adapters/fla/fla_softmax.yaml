version: 1
extends: softmax
implementations:
  triton:
    call: calls.py:softmax
    requires: [fla]
    where: n <= 32768  # it holds a row in one block
    precision: {steps: dtype}  # its backward pass works in the input's dtype
