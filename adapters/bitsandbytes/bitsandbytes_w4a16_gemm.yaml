version: 1
extends: w4a16_gemm
implementations:
  cuda: &nf4
    call: calls.py:nf4_gemm
    requires: [bitsandbytes]
    inputs: {packed: {from: calls.py:pack, constant: true}}
    params:
      levels:  # NF4, from the QLoRA paper
        [-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0,
         0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
    where: group > 0 and not has_zeros
    precision: {steps: dtype}  # with many rows it calls cuBLAS, which may store the parts of a split sum in 16 bits
  cpu: {<<: *nf4, device: cpu, where: group > 0 and not has_zeros and m * n + (m + n) * k < 2**18, precision: {}}
