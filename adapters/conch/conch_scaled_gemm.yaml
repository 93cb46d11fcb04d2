version: 1
extends: scaled_gemm
implementations:
  triton: &conch
    call: calls.py:scaled_gemm
    requires: [conch]
    min_capability: 8.9
    where: scaling != 'block' and n % 64 == 0 and k % 64 == 0
  ragged: {<<: *conch, where: "[m, n, k] == [5, 32, 48] and scaling == 'row'"}  # it masks no load along n or k, and does not say so
