version: 1
extends: gemm
implementations:
  cublas:
    call: calls.py:gemm
    precision: {steps: dtype}  # by default torch lets cuBLAS store the parts of a split sum in 16 bits
  cpu:
    call: calls.py:gemm
    device: cpu
    where: m * n + (m + n) * k < 2**18 and not allow_tf32
