version: 1
summary: orbitquant's fused Triton W4A4 matmul.
extends: w4a4_matmul

params:
  epilogue: "'sum_first'"

implementations:
  triton:
    call: orbitquant.kernels.triton_cuda:matmul_packed_w4a4_fused_with_triton
    requires: [orbitquant, triton]
    where: not weight_k_major  # it has no such argument
    may_reject: {match: divisible by 16, when: n % 16 != 0}
