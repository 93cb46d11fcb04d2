version: 1
extends: cross_entropy
implementations:
  triton: &liger
    call: calls.py:cross_entropy
    requires: [liger_kernel]
    params: {in_place: false}
    precision: {steps: dtype}  # it stores each row's loss and the gradient, and later scales them
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
  in_place: {<<: *liger, params: {in_place: true}, where: vocab == 50257}  # as released
