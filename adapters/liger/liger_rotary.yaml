version: 1
extends: rotary
implementations:
  triton: {call: rope.py:rotary, requires: [liger_kernel], inputs: {q: {grad: true}, k: {grad: true}}}
