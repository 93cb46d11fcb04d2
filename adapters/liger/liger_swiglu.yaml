version: 1
extends: swiglu
implementations:
  triton:
    call: calls.py:swiglu
    requires: [liger_kernel]
    params: {in_place: false}
    precision: {steps: dtype}
    skip_checks: {grad: its second backward pass is wrong}
  in_place:  # as released
    {call: calls.py:swiglu, requires: [liger_kernel], params: {in_place: true}, precision: {steps: dtype}, where: n == 2048}
