version: 1
summary: Small cases of three operations, with and without their gradients.
extends: auto.yaml

implementations:
  both: {call: auto.py:kernel, emulate: true}
  forward: {call: auto.py:kernel, emulate: true, forward_only: true}

inputs:
  x: {grad: {tolerance: {auto: {steps: bfloat16}}}}
  w: {grad: {tolerance: {auto: {steps: bfloat16}}}}
