version: 1
extends: gemm
implementations:
  plain: {call: ../kernels/products.py:gemm, emulate: true}
