# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: 4-bit by 4-bit matmul through int8 codebooks, with a scaled fp32 epilogue.
oracle: ../oracles/w4a4_matmul.py:reference

implementations:
  cuda:
    call: ../kernels/cuda/w4a4_matmul.py:matmul_packed_w4a4_int8
    device: cuda
    emulate: rows * n * k < 2**32 and n * k < 2**28

params:
  in_features: k
  out_features: n
  output_dtype: dtype
  activation_scale: 0.03125
  weight_scale: 0.0625
  offset: 0
  with_bias: true
  weight_k_major: false
  activation_offset: offset
  weight_offset: offset
  vector_offset: 0
  packed_data: bits
  norm_data: uniform
  codebook: "'mixed'"
  view: null
  epilogue: "'factor_first'"  # or sum_first
  _mixed: [-128, 127, -1, 0, 1, -64, 64, -32, 32, -16, 16, -8, 8, -4, 4, 2]
  _high: [127, 126, 125, 123, 121, 119, 117, 115, 113, 111, 109, 107, 105, 103, 101, 99]
  _activation_codes: "_mixed if codebook == 'mixed' else _high if codebook == 'high' else [-128]"

domain:
  axes:
    rows: {range: [0, 262147]}
    n: {range: [1, 262160]}
    k: {range: [64, 131008], step: 64}
    dtype: [bfloat16, float16]
    with_bias: [true, false]
    weight_k_major: [false, true]
    codebook: [mixed, high, lowest, random]
    packed_data, norm_data: [[bits, uniform], [bits, normal], [zeros, normal], [bits, zeros], [bits, edges], [bits, nonfinite]]
    activation_scale, weight_scale: [[0.03125, 0.0625], [0.0123, 0.0771], [-1.7, 0.3], [0.00003, 0.0625]]

grids:
  decode:
    axes:
      rows, n, k:
        - [1, 129, 64]
        - [8, 3, 64]
        - [1, 129, 512]
        - [1, 2048, 1024]
        - [1, 32768, 2048]
        - [8, 129, 1024]
        - [2, 1024, 2048]
        - [2, 2047, 1024]
        - [2, 2048, 1024]
        - [3, 2049, 2048]
        - [4, 2048, 960]
        - [4, 2048, 1024]
        - [8, 2049, 16384]
        - [9, 2049, 1024]
        - [8, 2048, 6144]
        - [1, 257, 16384]
        - [9, 129, 128]
      dtype: [bfloat16, float16]
      offset, with_bias, weight_k_major:
        - [0, false, false]
        - [0, true, false]
        - [1, true, false]
        - [3, false, false]
        - [0, true, true]

  # Batches, and odd multiples of 64 for K. Some kernels need N % 16 == 0, so some rows meet that.
  prefill:
    axes:
      rows, n, k:
        - [1, 1, 64]
        - [5, 33, 192]
        - [17, 48, 4160]
        - [40, 256, 192]
        - [40, 129, 1024]
        - [129, 65, 320]
        - [512, 128, 192]
        - [512, 257, 256]
      dtype: [bfloat16, float16]
      offset, with_bias, weight_k_major:
        - [0, true, false]
        - [1, false, true]

  empty:
    axes:
      rows, n, k: [[0, 128, 64]]
      dtype: [bfloat16, float16]
      weight_k_major: [false, true]

  # One input off at a time: a kernel may test one pointer and assume the rest.
  unaligned:
    axes:
      rows, n, k: [[1, 64, 1024], [9, 33, 192]]
      dtype: [bfloat16]
      activation_offset, weight_offset, vector_offset:
        - [1, 0, 0]
        - [0, 1, 0]
        - [4, 8, 0]
        - [8, 4, 0]
        - [0, 0, 1]
      weight_k_major: [false, true]

  # A kernel may refuse a view, but may not misread it.
  views:
    axes:
      rows, n, k: [[9, 48, 256]]
      dtype: [bfloat16]
      view: [sliced, transposed, weights, vectors]
    may_reject: {match: "(?i)contiguous|strid|^AssertionError: $"}

  # Past the limit of a grid's y and z.
  long_axis:
    axes:
      rows, n, k: [[65537, 1, 64], [1, 65537, 64]]
      dtype: [float16]
      weight_k_major: [false, true]

  # Products of one sign take sums past 2^24, where fp32 accumulation rounds, and up to 2^31.
  # At the larger scale fp16 overflows to Inf.
  long_sums:
    axes:
      rows, n, k: [[8, 256, 4096], [2, 48, 131008]]
      dtype: [bfloat16, float16]
      codebook: [high, lowest]
      activation_scale: [0.03125, 0.00003]

  # Scales that round, so that the order of the multiplications shows.
  scales:
    axes:
      rows, n, k: [[8, 2049, 64], [512, 512, 64]]
      dtype: [bfloat16, float16]
      activation_scale, weight_scale: [[0.0123, 0.0771], [-1.7, 0.3]]
      with_bias: [false, true]

  values:
    axes:
      rows, n, k: [[40, 144, 128]]
      dtype: [bfloat16, float16]
      packed_data, norm_data:
        - [zeros, normal]
        - [bits, zeros]
        - [bits, edges]
        - [bits, nonfinite]

  # Tables that differ from draw to draw, so that a kernel which keeps an old one shows.
  codebooks:
    axes:
      rows, n, k: [[1, 48, 256], [9, 48, 256]]
      dtype: [bfloat16]
      codebook: [random]

  # The output, the weights and the activations in turn pass 2^31 elements.
  large:
    large: true
    axes:
      rows, n, k, weight_k_major:
        - [32771, 65552, 64, false]
        - [1, 262160, 16384, false]
        - [1, 262160, 16384, true]
        - [262147, 16, 16384, false]
      dtype: [bfloat16]

  # For `kernelgate bench`.
  bench:
    large: true
    axes:
      rows, n, k: [[1, 32768, 8192], [8, 32768, 8192]]
      dtype: [bfloat16]

inputs:
  packed_activations:
    shape: [rows, k // 2]
    dtype: uint8
    fill: packed_data
    offset: activation_offset
    strides: "[k // 2 + 3, 1] if view == 'sliced' else [1, rows] if view == 'transposed' else null"
  packed_weight_indices:
    shape: [n * k // 2]
    dtype: uint8
    fill: packed_data
    offset: weight_offset
    strides: "[2] if view == 'weights' else null"
  token_norms: &vector
    shape: [rows]
    dtype: float32
    fill: norm_data
    offset: vector_offset
    strides: "[2] if view == 'vectors' else null"
  row_norms: {<<: *vector, shape: [n], dtype: bfloat16}
  activation_codes: {<<: *vector, shape: [16], dtype: int8, fill: {values: _activation_codes}}
  weight_codes: {<<: *vector, shape: [16], dtype: int8, fill: {values: "_activation_codes[::-1]"}}
  _drawn_codes: {from: ../oracles/w4a4_matmul.py:draw_codes, when: codebook == 'random'}
  bias: {<<: *vector, shape: [n], dtype: dtype, when: with_bias}

outputs:
  y: {shape: [rows, n], dtype: dtype, tolerance: fma}
