version: 1
summary: Small cases of three operations, with and without their gradients.
extends: auto.yaml

implementations:
  both: {call: auto.py:kernel}
  forward: {call: auto.py:kernel, forward_only: true}

inputs:
  x: {grad: true}
  w: {grad: true}
