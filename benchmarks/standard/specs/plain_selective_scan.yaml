version: 1
extends: selective_scan
implementations:
  plain:
    call: ../kernels/recurrences.py:selective_scan
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
