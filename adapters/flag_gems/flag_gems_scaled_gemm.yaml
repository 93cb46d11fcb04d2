version: 1
extends: scaled_gemm
implementations:
  triton: {call: calls.py:scaled_gemm, requires: [flag_gems], min_capability: 8.9, where: scaling == 'block'}
