version: 1
extends: fused_moe
implementations:
  plain:
    call: ../kernels/experts.py:fused_moe
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
