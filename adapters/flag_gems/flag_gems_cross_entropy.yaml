version: 1
extends: cross_entropy
implementations:
  triton:
    call: calls.py:cross_entropy
    requires: [flag_gems]
    where: dtype == bfloat16  # it has 9 configs for each of its kernels
    skip_checks: {graph: &waits its backward pass waits for the device, stream: *waits, overlap: *waits}
