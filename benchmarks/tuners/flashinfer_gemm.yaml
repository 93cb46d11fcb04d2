version: 1
extends: gemm
implementations:
  cublaslt:
    call: flashinfer_tactics.py:gemm
    tuner: flashinfer_tactics.py:tactics
    requires: [flashinfer]
    forward_only: true
    where: dtype == bfloat16 and len(batch) == 0 and not has_bias and m > 0
