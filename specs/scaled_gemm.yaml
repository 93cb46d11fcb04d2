version: 1
summary: A matrix product of FP8 operands, each with scales by tensor, by row or by block.
oracle: ../oracles/gemm.py:scaled_gemm

params:  # an implementation may set the first four
  scale_block_k: 128  # microscaling has 32, and NVFP4 16
  scale_block_n: 128 if scale_block_k == 128 else 1
  scale_dtype: float32  # float8_e8m0fnu holds only powers of two
  fp4_values: false  # the operands hold only values that E2M1 has
  _blocks: cdiv(k, scale_block_k) if scaling == 'block' else 1
  _columns: 1 if scaling == 'tensor' else n if scaling == 'row' else cdiv(n, scale_block_n)

domain:
  axes:
    m: {range: [0, 65537]}
    n: {range: [16, 65552], step: 16}
    k: {range: [16, 16384], step: 16}
    scaling: [tensor, row, block]
    dtype: [bfloat16, float16]
  where: m * n + (m + n) * k < 2**25
  values: [normal, tiny, tied, outliers, zero_rows, same_sign]
  may_reject: {match: "^AssertionError|^NotImplementedError|(?i:scal|support)"}  # few kernels take every scaling

grids:
  sweep: {generate: auto}
  whole_blocks:
    axes:
      m, n, k: [[4, 128, 128], [132, 384, 512], [257, 256, 1024]]
      scaling: [tensor, row, block]
      dtype: [bfloat16]
  scales:  # by columns, as some kernels want them
    axes:
      m, n, k, scaling, dtype: [[36, 384, 512, block, bfloat16]]
      scale_a.layout, scale_b.layout: [[transposed, dense], [dense, transposed]]
  edges:
    axes: {"m, n, k, scaling, dtype": [[5, 32, 48, row, bfloat16], [65537, 16, 16, tensor, float16]], scale_a.layout: [offset]}
  whole_range:  # as a quantizer leaves them. The sums overflow float16
    axes: {"m, n, k, dtype": [[12, 128, 256, bfloat16]], scaling: [tensor, row, block], "a.values, b.values": [[large, large]]}
  subnormal:
    axes: {"m, n, k, dtype, a.values": [[24, 32, 3072, bfloat16, tiny]], scaling: [tensor, row, block]}
  exact_sums:  # halves add up exactly even in 14 bits, so that the last rounding shows
    axes:
      m, n, k, a.values, b.values: [[32, 128, 1024, tied, tied]]
      scaling: [tensor, row, block]
      dtype: [bfloat16, float16]
  models:  # DeepSeek-V3's key-value projection, and Llama 3 8B's key projection
    axes:
      m, n, k, scaling: [[64, 576, 7168, block], [520, 1024, 2304, block], [1, 1024, 4096, row], [136, 1024, 4096, tensor]]
      dtype: [bfloat16]
  large:
    large: true
    axes: {"m, n, k, scaling, dtype": [[4096, 7168, 2048, block, bfloat16], [2048, 14336, 4096, row, bfloat16]]}

inputs:
  a: {shape: [m, k], dtype: float8_e4m3fn}
  b: {shape: [k, n], strides: [1, k], dtype: float8_e4m3fn, constant: true}
  scale_a: {shape: [1 if scaling == 'tensor' else m, _blocks], dtype: scale_dtype, fill: {uniform: [0.05, 1]}}
  scale_b: {shape: [_blocks, _columns], dtype: scale_dtype, fill: {uniform: [0.05, 1]}, constant: true}
  _rounded: {from: ../oracles/gemm.py:round_to_fp4, when: fp4_values}

outputs:
  y: {shape: [m, n], dtype: dtype, tolerance: {auto: {sums: 14}}}  # as Hopper's tensor cores add
