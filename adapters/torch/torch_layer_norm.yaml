version: 1
extends: layer_norm
implementations:
  cuda: {call: calls.py:layer_norm}
  cpu:
    call: calls.py:layer_norm
    device: cpu
    where: rows * n < 2**17 and (rows < 300 or dtype == float32)
    inputs:  # its backward pass stores each row's mean, and adds up the rows, in the input's dtype
      x: &narrow {grad: {tolerance: {auto: {steps: dtype, sums: dtype}}}}
      weight: *narrow
      bias: *narrow
