version: 1
extends: scaled_gemm
implementations:
  cublas:
    call: calls.py:scaled_gemm
    min_capability: 8.9
    where: scaling != 'block' or (m % 4 == 0 and n % 128 == 0 and k % 128 == 0)
  cpu:
    call: calls.py:scaled_gemm
    device: cpu
    where: scaling == 'tensor' and m * n + (m + n) * k < 2**19
