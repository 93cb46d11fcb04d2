version: 1
extends: gated_delta_rule
implementations:
  plain:
    call: ../kernels/recurrences.py:gated_delta_rule
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
