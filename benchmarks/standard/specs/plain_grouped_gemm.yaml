version: 1
extends: grouped_gemm
implementations:
  plain:
    call: ../kernels/products.py:grouped_gemm
    emulate: true
    skip_checks: {graph: &waits it waits for the device, stream: *waits, overlap: *waits}
