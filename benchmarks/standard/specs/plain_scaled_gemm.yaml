version: 1
extends: scaled_gemm
implementations:
  plain: {call: ../kernels/products.py:scaled_gemm, emulate: true}
