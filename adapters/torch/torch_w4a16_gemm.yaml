version: 1
extends: w4a16_gemm
implementations:
  tinygemm:
    call: int4.py:w4a16_gemm
    inputs: {packed: {from: int4.py:pack, constant: true}}
    min_capability: 8.0
    where: group > 0 and dtype == bfloat16 and not (has_bias or act_order)
  cpu:
    call: int4.py:w4a16_gemm
    inputs: {packed: {from: int4.py:pack, constant: true}}
    device: cpu
    where: group > 0 and n % 16 == 0 and not (has_bias or act_order) and m * n + (m + n) * k < 2**18
