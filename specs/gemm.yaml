# yaml-language-server: $schema=../schemas/spec.json
version: 1
summary: A matrix product, y = a @ b + bias, alone or in a batch.
oracle: ../oracles/gemm.py:gemm

params: {batch: [], has_bias: false, allow_tf32: false}
features: {bias: has_bias, allow_tf32: allow_tf32}

domain:
  axes:
    m: {range: [0, 65537]}
    n: {range: [1, 65537]}
    k: {range: [1, 16384]}
    batch: [[], [3]]
    dtype, allow_tf32: [[bfloat16, false], [float16, false], [float32, false], [float32, true]]
    has_bias: [false, true]
  where: m * n + (m + n) * k < 2**24
  may_reject: {match: "too many values to unpack|.", when: len(batch) > 0 or dtype == float32}

grids:
  sweep: {generate: auto}
  plain:  # whole tiles, one element past them, and decoding
    axes:
      m, n, k: [[256, 256, 256], [257, 385, 129], [1, 2048, 512], [16, 1024, 1024]]
      dtype: [bfloat16, float16]
  transposed:
    axes:
      m, n, k: [[72, 136, 200]]
      a.layout, b.layout: [[dense, dense], [dense, transposed], [transposed, dense], [transposed, transposed]]
      dtype, allow_tf32: [[bfloat16, false], [float16, false], [float32, false], [float32, true]]
  decoding:  # the projections of GPT-2, BERT and Qwen2.5 0.5B
    axes:
      n, k: [[2304, 768], [768, 3072], [896, 896]]
      m, dtype: [[2, float16]]
  models:  # Llama 3 8B's key projection and GPT-2's, with weights stored as torch stores them
    axes:
      m, n, k, has_bias: [[1, 1024, 4096, false], [256, 768, 768, true]]
      dtype, b.layout: [[bfloat16, transposed]]
  long_sum:  # as in the backward pass of Gemma's output layer. A kernel may split it into very many parts
    axes: {"m, n, k": [[4, 16, 256000], [1, 8, 73000]], dtype: [bfloat16]}
  large:  # Llama 3 8B's MLP
    large: true
    axes:
      m, n, k: [[1, 14336, 4096], [2048, 4096, 14336]]
      dtype, b.layout: [[bfloat16, transposed]]

inputs:
  a: {shape: "batch + [m, k]", dtype: dtype, grad: &rule {tolerance: {auto: {operands: tf32 if allow_tf32 else null}}}}
  b: {shape: "batch + [k, n]", dtype: dtype, grad: *rule}
  bias: {shape: [n], dtype: dtype, grad: true, constant: true, when: has_bias}

outputs:
  y: {shape: "batch + [m, n]", dtype: dtype, <<: *rule}
