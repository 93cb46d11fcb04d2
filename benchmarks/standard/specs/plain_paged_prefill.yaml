version: 1
extends: paged_prefill
implementations:
  plain:
    call: ../kernels/serving.py:paged_prefill
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
