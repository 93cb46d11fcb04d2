version: 1
extends: kv_cache_write
implementations:
  plain:
    call: ../kernels/quantized.py:kv_cache_write
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
