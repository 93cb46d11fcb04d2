version: 1
summary: orbitquant's CUDA W4A4 matmul.
extends: w4a4_matmul

implementations:
  cuda:
    call: orbitquant_packed_matmul:matmul_packed_w4a4_int8
    requires: [orbitquant_packed_matmul]
