version: 1
extends: varlen_attention
implementations:
  plain:
    call: ../kernels/attention.py:varlen_attention
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
