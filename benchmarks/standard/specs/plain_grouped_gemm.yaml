version: 1
extends: grouped_gemm
implementations:
  plain: {call: ../kernels/products.py:grouped_gemm, device: cpu}
