version: 1
extends: w4a16_gemm
implementations:
  plain: {call: ../kernels/quantized.py:w4a16_gemm, emulate: true}
