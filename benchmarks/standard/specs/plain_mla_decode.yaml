version: 1
extends: mla_decode
implementations:
  plain:
    call: ../kernels/serving.py:mla_decode
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
