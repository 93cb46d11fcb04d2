version: 1
extends: layer_norm
implementations:
  triton:
    call: calls.py:layer_norm
    requires: [flag_gems]
    where: not has_residual and dtype == bfloat16  # it builds 39 configs for each dtype
    inputs:
      x: &stored {grad: {tolerance: {auto: {steps: dtype}}}}  # it saves each row's mean and scale in the input's dtype
      weight: *stored
