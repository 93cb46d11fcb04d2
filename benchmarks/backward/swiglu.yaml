version: 1
extends: rms_norm.yaml
oracle: formulas.py:swiglu
implementations:
  liger:
    call: in_liger.py:swiglu
    requires: [liger_kernel]
    params: {in_place: false}
    skip_checks: {grad: its second backward pass is wrong}
  liger_in_place: {call: in_liger.py:swiglu, requires: [liger_kernel], params: {in_place: true}, where: rows == 70}
inputs:
  x: null
  weight: null
  gate: {shape: [rows, n], dtype: dtype, grad: {tolerance: {auto: {steps: dtype}}}}
  up: {shape: [rows, n], dtype: dtype, grad: {tolerance: {auto: {steps: dtype}}}}
outputs:
  y: {tolerance: {auto: {steps: dtype}}}
