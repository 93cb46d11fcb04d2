version: 1
extends: grouped_gemm
implementations:
  cutlass:
    call: calls.py:grouped_gemm_with_dense_gradient
    min_capability: 9.0
    max_capability: 10.9
    where: dtype == bfloat16  # in another dtype, or on another GPU, it loops over the experts, and waits for the device
  bare:  # its backward pass raises after .sum()
    call: calls.py:grouped_gemm
    min_capability: 9.0
    max_capability: 10.9
    where: rows == 301 and split == 'even'
  cpu:
    call: calls.py:grouped_gemm_with_dense_gradient
    device: cpu
    where: rows * (n + k) + experts * n * k < 2**18
