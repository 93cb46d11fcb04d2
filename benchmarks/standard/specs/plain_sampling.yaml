version: 1
extends: sampling
implementations:
  plain:
    call: ../kernels/choices.py:sampling
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
